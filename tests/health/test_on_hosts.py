"""The doctor on plain hosts, where the cloud's side is all that there is."""

from tests.health.support import doctor, rules, run_doctor
from tests.hosts.deploying import Deployment, fleet


def test_it_shows_the_step_at_which_hosts_failed_and_nothing_once_they_work(rehearse):
    rehearsal = rehearse(fleet("aws", {"type": "g5.12xlarge", "size": 1}), {"faults": ["host-gpu-lost"]})
    deployment, file = Deployment(rehearsal), rehearsal.project.stack_file
    deployment.up().causes(until="host-setup")

    [finding] = doctor(file)

    assert (rules([finding]), finding["path"]) == (["host-setup"], "pools.gpus")
    assert run_doctor(file, "--context", "any").exit_code == 2

    deployment.destroy()
    rehearsal.change_world({})
    deployment.up().wait()
    assert doctor(file) == []
