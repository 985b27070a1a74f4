"""Run:ai's check of its prerequisites, which its chart runs before it installs anything."""

from collections.abc import Mapping

from gpufleet.kube.api import CLUSTER_POLICY
from gpufleet_sandbox.cluster.kinds import INGRESS_CLASS, PROMETHEUS
from gpufleet_sandbox.cluster.process import Outcome, Process, Program, done, failed


def _check_prerequisites(process: Process) -> Outcome:
    state = process.state
    present = {
        "the NVIDIA GPU operator": bool(state.store.all(CLUSTER_POLICY)),
        "Prometheus": state.store.knows(PROMETHEUS),
        "an ingress controller": state.openshift or bool(state.store.all(INGRESS_CLASS)),
    }
    missing = [name for name, found in present.items() if not found]
    return failed(f"Missing prerequisites: {', '.join(missing)}") if missing else done()


PROGRAMS: Mapping[str, Program] = {"runai-pre-install": _check_prerequisites}
