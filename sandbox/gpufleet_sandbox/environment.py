"""The environment of a rehearsal: the user's, less every way to a real cloud, cluster or Pulumi backend."""

import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

_SERVICES = (
    "AWS AMAZON BOTO EC2 OCI OCM RHCS ROSA TF ARM AZURE GOOGLE CLOUDSDK RUNAI DET FEDML NGC "
    "PULUMI HELM DOCKER REGISTRY XDG OTEL SSH"
)
_DROPPED = re.compile(
    rf"^({_SERVICES.replace(' ', '|')})_|^KUBE|^GPUFLEET_CHART_MIRROR$|_PROXY$"
    r"|(^|_)(TOKEN|SECRET|PASSWORD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)",
    re.IGNORECASE,
)


def scrubbed(outer: Mapping[str, str], directory: Path, tools: Sequence[Path]) -> dict[str, str]:
    """Login files are found through `HOME`, so that moves too."""
    kept = {name: value for name, value in outer.items() if not _DROPPED.search(name)}
    path = [*map(str, tools), sysconfig.get_path("scripts"), outer.get("PATH", os.defpath)]
    return kept | {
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
        "PULUMI_PYTHON_CMD": sys.executable,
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
