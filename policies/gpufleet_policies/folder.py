"""Writes the folder that `pulumi --policy-pack` takes, for a gpufleet that was installed as a package."""

import json
from importlib.metadata import version
from pathlib import Path

# Where a project keeps its organisation's limits and exemptions: beside Pulumi.yaml.
CONFIG_FILE = "policy-config.json"


def pack_files(virtualenv: str) -> dict[str, str]:
    """`virtualenv` holds gpufleet; it is absolute, or relative to the pack's folder."""
    project = (
        "description: Refuses GPU pools that will not work, are unsafe or pass your limits.\n"
        f"version: {version('gpufleet')}\n"
        "runtime:\n  name: python\n  options:\n"
        f"    virtualenv: {json.dumps(virtualenv, ensure_ascii=False)}\n"
    )
    return {"PulumiPolicy.yaml": project, "__main__.py": "from gpufleet_policies.pack import serve\n\nserve()\n"}


def write_pack(folder: Path, virtualenv: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in pack_files(virtualenv).items():
        (folder / name).write_text(text, encoding="utf-8")
