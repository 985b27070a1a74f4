"""How a new project installs gpufleet: from wherever this one came."""

import json
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

VENDOR = "vendor"
_NAME = "gpufleet[sandbox]"
_ONLY_HERE = (
    "requirements.txt takes gpufleet from a path on this machine. Before you push, point it at a git URL or a wheel "
    "that GitHub's runners can reach."
)


@dataclass(frozen=True)
class Dependency:
    requirement: str
    archive: Path | None = None  # to be copied into the project's `VENDOR` folder
    caveat: str | None = None


def dependency_on(installed: Distribution) -> Dependency:
    """Installers record an origin that is not an index in `direct_url.json` (PEP 610), without any password."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if "url" not in origin:
        caveat = "requirements.txt takes gpufleet by name. Add the --index-url or --find-links that it came from."
        return Dependency(f"{_NAME}=={installed.version}", caveat=caveat)
    url, parts = origin["url"], urlsplit(origin["url"])
    path = Path(url2pathname(parts.path)) if parts.scheme == "file" else None
    if "archive_info" in origin and path and path.is_file() and " " not in path.name:
        return Dependency(f"./{VENDOR}/{path.name}[sandbox]", archive=path)
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return Dependency(f"{_NAME} @ {url}", caveat=_ONLY_HERE if path else None)
