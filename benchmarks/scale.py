"""A hundred pools against ten."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.measuring import TARGETS, Figure, Rehearse, ratio, timed
from tests.support.rehearsal import example

_POOLS = {"rosa": {"type": "g5.xlarge", "size": 1}, "oke": {"type": "VM.GPU.A10.1", "size": 1, "zone": "AD-1"}}


def measure(rehearse: Rehearse) -> Iterator[Figure]:
    for name in TARGETS:
        (preview_10, up_10, _), (preview, up, peak) = (_deploy(rehearse, name, count) for count in (10, 100))
        yield ratio(f"{name}: preview of 100 pools, against 10", preview, preview_10, 10)
        yield ratio(f"{name}: `up` of 100 pools, against 10", up, up_10, 10)
        yield Figure(f"{name}: memory at 100 pools", round(peak), " MiB", 1024, "the program and its dynamic providers")


def _deploy(rehearse: Rehearse, name: str, count: int) -> tuple[float, float, float]:
    run = rehearse(example(name) | {"pools": {f"pool-{number}": _POOLS[name] for number in range(count)}})
    run.run("pulumi", "version")  # makes the stack
    samples, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.25):
            samples.append(_resident_mib(run.project.directory))

    threading.Thread(target=sample, daemon=True).start()
    preview, up = timed(run.preview), timed(run.up)
    done.set()
    assert [pool["vectorAdd"] for pool in run.outputs()["pools"].values()] == ["passed"] * count
    assert max(samples) > 0, "memory is read from /proc, which this system lacks"
    return preview, up, max(samples)


def _resident_mib(project: Path) -> float:
    """Summed over the Python processes that run in the project's folder."""
    kib = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # it ended, or is someone else's
            if (process / "cwd").readlink() == project and "python3" in (process / "exe").readlink().name:
                kib += int((process / "status").read_text().split("VmRSS:")[1].split()[0])
    return kib / 1024
