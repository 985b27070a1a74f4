"""The real programs that the sandbox runs: pinned, installed on first use, and cached for each user."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

CHANNEL_VARIABLE = "GPUFLEET_CONDA_CHANNEL"
KUBERNETES_VERSION = "1.34.3"


class SandboxError(Exception):
    """The sandbox itself could not run, whatever the stack."""


@dataclass(frozen=True)
class Toolset:
    name: str
    pins: tuple[str, ...]  # conda packages, none of which needs its declared dependencies


PULUMI = Toolset("pulumi", ("pulumi-core==3.125.0", "pulumi-sdk-python==3.125.0"))
KUBERNETES = Toolset(
    "kubernetes",
    (
        "etcd==3.4.16",
        f"kubernetes-server=={KUBERNETES_VERSION}",
        f"kubernetes-client=={KUBERNETES_VERSION}",
        "kubernetes-helm==3.19.0",
    ),
)


def cache_directory() -> Path:
    if chosen := os.environ.get("GPUFLEET_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpufleet"


def install(package: str, version: str) -> Path:
    """The folder of executables of any one conda-forge package that needs no other."""
    return ensure(Toolset(package, (f"{package}=={version}",)))


def ensure(tools: Toolset, cache: Path | None = None) -> Path:
    """The folder of its executables."""
    cache = cache or cache_directory()
    prefix = cache / f"{tools.name}-{hashlib.sha256(repr(tools.pins).encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
                _install(tools, prefix)
                complete.touch()
    except OSError as failure:
        raise SandboxError(f"Cannot write to {cache}: {failure}. Set GPUFLEET_CACHE to a folder of yours.") from None
    return prefix / "bin"


def _install(tools: Toolset, prefix: Path) -> None:
    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    console = Console(stderr=True, highlight=False)
    console.print(f"Installing {', '.join(tools.pins)} into {prefix}, once.", markup=False)
    bar = Progress(*Progress.get_default_columns()[:2], DownloadColumn(), console=console)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads, bar:
        try:
            asyncio.run(_download(tools, channel, prefix, Path(downloads), bar))
        except Exception as failure:  # rattler's errors share no base class
            raise SandboxError(
                f"Cannot install the sandbox's {tools.name} tools: {failure}\n"
                f"The first run needs conda-forge, or a mirror of it in {CHANNEL_VARIABLE}."
            ) from None


async def _download(tools: Toolset, channel: str, prefix: Path, downloads: Path, bar: Progress) -> None:
    import rattler
    from rattler.install import InstallerReporter

    task = bar.add_task(tools.name, total=None)
    platform = rattler.Subdir.current()
    found = await rattler.Gateway(cache_dir=downloads).query([channel], [platform], tools.pins, recursive=False)
    builds = sorted((record for records in found for record in records), key=lambda record: record.build_number)
    newest = {record.name.normalized: record for record in builds}
    if missing := [pin for pin in tools.pins if pin.partition("=")[0] not in newest]:
        raise LookupError(f"the channel has no {' or '.join(missing)} for {platform}.")
    total = sum(record.size or 0 for record in newest.values())
    bar.update(task, total=total)
    received: dict[int, int] = {}

    class Reporter(InstallerReporter):
        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            received[download_idx] = progress
            bar.update(task, completed=sum(received.values()))

    reporter = Reporter()  # type: ignore[abstract]  # the other callbacks do nothing, as we want
    await rattler.install(list(newest.values()), prefix, downloads, show_progress=False, reporter=reporter)
    bar.update(task, completed=total)
