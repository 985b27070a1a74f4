"""The registries, and which simulated program each container runs."""

import re
from collections.abc import Mapping

from gpufleet.kube.api import Object
from gpufleet_sandbox.cluster import gpu_operands, nfd, runai, workloads
from gpufleet_sandbox.cluster.process import Outcome, Process, Program, ready, starting, waiting
from gpufleet_sandbox.cluster.state import State

OPERATOR_MINUTES = 5
_OPERATORS = ("gpu-operator", "nfd-controller-manager", "network-operator", "kueue", "runai-operator")
# NVIDIA builds each driver for these systems alone. A precompiled one is named by branch and kernel.
_DRIVER_TAG = re.compile(r"[0-9]{3}(\.[0-9]+\.[0-9]+|\.[0-9]+|-.+)-(ubuntu2[246]\.04|rhel[0-9.]+|rhcos4\.[0-9]+)")
_UNBUILT_TAG = re.compile(r"535[.-].*-ubuntu2[46]\.04")


def _operator(process: Process) -> Outcome:
    return ready() if process.has_run(OPERATOR_MINUTES) else starting()


_PROGRAMS: Mapping[str, Program] = {
    **dict.fromkeys(_OPERATORS, _operator),
    **gpu_operands.PROGRAMS,
    **nfd.PROGRAMS,
    **runai.PROGRAMS,
}


def program_of(container: Object) -> str:
    """Whoever runs NVIDIA's device plugin, under whatever name, it is the same program."""
    name = str(container["name"])
    if name not in _PROGRAMS and re.search(r"k8s-device-plugin|gpu-device-plugin", container["image"]):
        return "nvidia-device-plugin"
    return name


def run(process: Process) -> Outcome:
    return _PROGRAMS.get(program_of(process.container), workloads.run)(process)


def pull(state: State, image: str) -> Outcome | None:
    """How the container waits when the image cannot be had."""
    repository, _, tag = image.rpartition(":")
    unbuilt = repository.endswith("/driver") and (
        state.context.has_fault("no-driver-image") or not _DRIVER_TAG.fullmatch(tag) or _UNBUILT_TAG.fullmatch(tag)
    )
    if unbuilt or any(part in image for part in state.world.missing_images):
        cause = f"initializing source docker://{image}: reading manifest {tag} in {repository}: manifest unknown"
        return waiting("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {cause}')
    return None
