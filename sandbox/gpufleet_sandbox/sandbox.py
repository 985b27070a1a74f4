"""The costly parts that rehearsals can share: the tools and the control plane."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from gpufleet.processes.scratch import scratch_folder
from gpufleet_sandbox import tools
from gpufleet_sandbox.control_plane import ControlPlane
from gpufleet_sandbox.simulation import ClusterApi

_KUBERNETES_PLUGIN = "pulumi-resource-kubernetes"


class Sandbox:
    """Holds one rehearsal at a time. `check_interrupt` is called during long waits, and raises to end them."""

    def __init__(self) -> None:
        self.check_interrupt: Callable[[], None] = lambda: None
        self.outer = dict(os.environ)
        self.cache = tools.cache_directory()
        self.real_kubernetes_plugin = _installed_kubernetes_plugin()
        self._own_pulumi = shutil.which("pulumi")
        self.control_plane: ControlPlane | None = None
        self._cleanup = ExitStack()
        self.directory = self._cleanup.enter_context(scratch_folder("gpufleet-sandbox-"))

    def install(self, kubernetes: bool) -> list[Path]:
        """The programs that a rehearsal puts on its PATH."""
        programs = [Path(self._own_pulumi or tools.ensure(tools.PULUMI, self.cache) / "pulumi").absolute()]
        clients = ("kubectl", "helm") if kubernetes else ()
        return programs + [tools.ensure(tools.KUBERNETES, self.cache) / name for name in clients]

    def bare_cluster(self) -> ClusterApi:
        if self.control_plane:
            self.control_plane.wipe()
            return self.control_plane.api
        directory = Path(tempfile.mkdtemp(prefix="control-plane-", dir=self.directory))
        starting = ControlPlane(tools.ensure(tools.KUBERNETES, self.cache), directory, self.check_interrupt)
        self._cleanup.callback(starting.stop)
        starting.start()
        self.control_plane = starting
        return starting.api

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()


def _installed_kubernetes_plugin() -> Path | None:
    if on_path := shutil.which(_KUBERNETES_PLUGIN):
        return Path(on_path).absolute()
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    installed = [path for path in home.glob(f"plugins/resource-kubernetes-v4.*/{_KUBERNETES_PLUGIN}") if path.is_file()]
    return max(installed, key=lambda path: path.stat().st_mtime, default=None)
