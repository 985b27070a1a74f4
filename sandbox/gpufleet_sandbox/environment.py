"""The environment of a rehearsal: the user's, less every way to a real cloud, cluster or Pulumi backend."""

import os
import re
import shlex
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpufleet.processes.environment import without_credentials

# Ways out of the sandbox, and the setting that would have each run of Pulumi compile gpufleet again.
_DROPPED = re.compile(r"^GPUFLEET_CHART_MIRROR$|_PROXY$|^PYTHONDONTWRITEBYTECODE$", re.IGNORECASE)
# Pulumi asks pip which plugins to download, on every run. Here none is ever downloaded.
_PYTHON = """#!/bin/sh
[ "$1 $2 $3" = "-m pip list" ] && exec echo "[]"
exec {python} "$@"
"""


def prepare(outer: Mapping[str, str], directory: Path, programs: Sequence[Path]) -> dict[str, str]:
    """Lays out the folders that it names under `directory`, with `programs` first on the PATH."""
    for folder in ("home", "state", "bin", "tmp"):
        (directory / folder).mkdir()
    for program in programs:
        (directory / "bin" / program.name).symlink_to(program)
    python = directory / "bin" / "python-for-pulumi"
    python.write_text(_PYTHON.format(python=shlex.quote(sys.executable)))
    python.chmod(0o755)
    kept = {name: value for name, value in without_credentials(outer).items() if not _DROPPED.search(name)}
    path = [str(directory / "bin"), sysconfig.get_path("scripts"), outer.get("PATH", os.defpath)]
    return kept | {
        "GOGC": "400",  # Go collects garbage less often, which trades memory for CPU
        "HOME": str(directory / "home"),
        "TMPDIR": str(directory / "tmp"),
        "PATH": os.pathsep.join(path),
        "PYTHONUSERBASE": site.getuserbase(),
        "NO_PROXY": "*",
        "KUBECONFIG": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "PULUMI_HOME": str(directory / "home" / ".pulumi"),
        "PULUMI_BACKEND_URL": f"file://{directory / 'state'}",
        "PULUMI_CONFIG_PASSPHRASE": "sandbox",
        "PULUMI_PYTHON_CMD": str(python),
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_IGNORE_AMBIENT_PLUGINS": "true",  # or a real cloud's plugin on the PATH would win over its stand-in
    }


@contextmanager
def replaced(environment: Mapping[str, str]) -> Iterator[None]:
    """Simulators and stand-ins use the clouds' SDKs in this process, so it must lose the real logins too."""
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(environment)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
