"""What the end-to-end tests of `ephemeral`, `reap` and `recover` share."""

import json

from gpufleet.kube.api import NAMESPACE, KubeApi
from gpufleet.kube.cluster import Locator
from tests.support.processes import until

SLOW = {"secondsPerMinute": 60}  # no node is Ready within a test


def state_of(rehearsal, stack):
    file = rehearsal.state_folder / f"{stack}.json"
    return (json.loads(file.read_bytes())["checkpoint"].get("latest") or {}) if file.exists() else {}


def pending(rehearsal, stack):
    return [one["resource"]["type"] for one in state_of(rehearsal, stack).get("pending_operations") or ()]


def while_running(run, condition, what):
    def holds():
        assert run.wait(0) is None, run.communicate().stderr
        return condition()

    return until(holds, what)


def assert_nothing_left(rehearsal):
    assert rehearsal.leftovers() == []
    assert rehearsal.context.machines.running() == []
    assert [file.stem for file in rehearsal.state_folder.glob("*.json")] == [rehearsal.project.stack]
    assert list(rehearsal.project.stack_file.parent.iterdir()) == [rehearsal.project.stack_file]
    namespaces = [one["metadata"]["name"] for one in KubeApi(Locator()).list(NAMESPACE)]
    assert [name for name in namespaces if name.startswith("gpufleet")] == []
