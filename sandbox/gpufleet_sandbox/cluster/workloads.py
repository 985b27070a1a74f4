"""What anyone's container does, judged by its image and command: CUDA's sample, the NCCL test, and the rest."""

import re

from gpufleet.catalog.rdma import rdma_shape
from gpufleet.catalog.versions import newest_cuda
from gpufleet.kube.api import POD, Object
from gpufleet_sandbox.cluster.gpu_operands import HOOK_FAILURE
from gpufleet_sandbox.cluster.hardware import Host
from gpufleet_sandbox.cluster.objects import demands, devices_of, dig, namespace_of, owner_of
from gpufleet_sandbox.cluster.process import Outcome, Process, done, failed, ready

_TCP_GIGABYTES = 3.1
_EFFICIENCY = 0.9  # the share of the links' line rate that all-reduce reaches
_TOO_OLD = "CUDA driver version is insufficient for CUDA runtime version"


def run(process: Process) -> Outcome:
    command, image = process.command, process.container["image"]
    if devices_of(process.pod) and process.host.toolkit_clash:
        return Outcome("exited", code=128, reason="StartError", message=HOOK_FAILURE)
    if "all_reduce_perf" in command:
        return _all_reduce(process)
    if "vectoradd" in (command or image).lower() or (process.container["name"] == "vector-add" and not command):
        return _vector_add(process)
    if pause := re.search(r"\bsleep (inf|[0-9]+)", command):
        return done() if pause[1] != "inf" and _has_slept(process, int(pause[1])) else ready()
    if "nvidia-smi" in command:
        return _nvidia_smi(process)
    if status := re.fullmatch(r"(?:\S*sh -c )?(?:false|exit ([1-9][0-9]{0,2}))", command):
        return failed("", int(status[1] or 1))
    return ready() if process.pod["spec"]["restartPolicy"] == "Always" and _is_main(process) else done()


def _is_main(process: Process) -> bool:
    return process.container in process.pod["spec"]["containers"]


def _has_slept(process: Process, seconds: int) -> bool:
    """In real seconds, so that a pod can keep its GPU busy in a world where all else is instant."""
    return process.state.at(process.started + seconds)


def _cuda_error(process: Process) -> str | None:
    driver = process.host.driver
    if not (driver and devices_of(process.pod) and process.host.containers_see_gpus):
        return _TOO_OLD  # what CUDA also says when the container has no driver library at all
    built_for = re.search(r"cuda[-:]?([0-9]+)", process.container["image"].rpartition("/")[2])
    return _TOO_OLD if built_for and int(built_for[1]) > newest_cuda(driver) else None


def _vector_add(process: Process) -> Outcome:
    heading = "[Vector addition of 50000 elements]\n"
    if error := _cuda_error(process):
        return failed(f"{heading}Failed to allocate device vector A (error code {error})!\n")
    return done(f"{heading}CUDA kernel launch with 196 blocks of 256 threads\nTest PASSED\nDone\n")


def _nvidia_smi(process: Process) -> Outcome:
    host, count = process.host, devices_of(process.pod)
    if not (count and host.containers_see_gpus):
        return failed("nvidia-smi: command not found\n", 127)
    lines = [f"GPU {index}: NVIDIA {host.type and host.type.gpu}\n" for index in range(count)]
    return done("".join([f"Driver Version: {host.driver}\n", *lines]))


def _all_reduce(process: Process) -> Outcome:
    """The pods of one Job are the ranks. NCCL takes TCP when RDMA is not to be had, and still succeeds."""
    state, job = process.state, owner_of(process.pod).get("uid")
    pods = [pod for pod in state.store.all(POD, namespace_of(process.pod)) if job and owner_of(pod).get("uid") == job]
    ranks = [(state.hosts[name], pod) for pod in pods if (name := pod["spec"].get("nodeName")) in state.hosts]
    if len(ranks) < 2:
        return ready("Waiting for the other node\n")
    if error := _cuda_error(process):
        return failed(f"Test CUDA failure common.cu:1030 '{error}'\n")
    if dig(process.pod, "metadata", "annotations", "batch.kubernetes.io/job-completion-index") not in (None, "0"):
        return done()
    fabrics = {host.fabric if _reaches_adapters(pod) else None for host, pod in ranks}
    over_rdma = len(fabrics) == 1 and None not in fabrics
    speed = _rdma_gigabytes(process.host, process.env) if over_rdma else _TCP_GIGABYTES
    network = "Socket" if speed == _TCP_GIGABYTES else "IB"
    lines = (
        f"NCCL INFO Using network {network}",
        "# Out of bounds values : 0 OK",
        f"# Avg bus bandwidth    : {speed:.1f}",
    )
    return done("\n".join(lines) + "\n")


def _reaches_adapters(pod: Object) -> bool:
    """RoCE needs the adapters' addresses, which are the host's, their device files, and leave to pin memory."""
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    privileged = dig(container, "securityContext", "privileged")
    mounted = any(dig(volume, "hostPath", "path") == "/dev/infiniband" for volume in spec.get("volumes") or ())
    devices = (privileged and mounted) or any(resource.startswith("rdma/") for resource in demands(container))
    pins = privileged or "IPC_LOCK" in (dig(container, "securityContext", "capabilities", "add") or ())
    return bool(spec.get("hostNetwork") and devices and pins)


def _rdma_gigabytes(host: Host, env: dict[str, str]) -> float:
    """In proportion to the fabric's adapters that NCCL is allowed."""
    if host.type is None or env.get("NCCL_IB_DISABLE") == "1":
        return _TCP_GIGABYTES
    share, shape = 1.0, rdma_shape(host.type)
    if shape and (named := env.get("NCCL_IB_HCA", "")).startswith("="):
        share = len(set(shape.devices) & set(named[1:].split(","))) / len(shape.devices)
    return max(_TCP_GIGABYTES, (host.type.fabric_ports or 8) * (host.type.fabric_gbps or 200) / 8 * _EFFICIENCY * share)
