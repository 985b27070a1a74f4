"""Prints a PATH that holds the newest Pulumi CLI and the real Kubernetes plugin, for `make test-upstream`.

Whichever of the two is not installed is built from its Go module, once, into the sandbox's cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpufleet.catalog.versions import release_of
from gpufleet_sandbox import tools

CLI_VERSION = "v3.277.0"
PLUGIN_VERSION = "4.25.0"


@dataclass(frozen=True)
class Program:
    name: str
    module: str  # with its version
    package: str = "."
    main: str = ""  # our own main.go, where the module's cannot be built
    link_flags: str = ""


CLI = Program(
    "pulumi",
    f"github.com/pulumi/pulumi/pkg/v3@{CLI_VERSION}",
    "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
    link_flags=f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version={CLI_VERSION}",
)
# Upstream's main embeds a generated schema that the module lacks. An empty schema serves a Python program.
PLUGIN = Program(
    "pulumi-resource-kubernetes",
    "github.com/pulumi/pulumi-kubernetes/provider/v4@v4.0.0-20260115033456-f47bc2d6f199",
    main=f"""package main

import "github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/provider"

func main() {{ provider.Serve("kubernetes", "{PLUGIN_VERSION}", []byte("{{}}"), nil) }}
""",
)


def folder_of_cli() -> Path:
    if installed := shutil.which(CLI.name):
        version = subprocess.run([installed, "version"], capture_output=True, text=True, check=False).stdout
        if (release_of(version) or (0, 0)) >= (release_of(CLI_VERSION) or (0, 0)):
            return Path(installed).parent
    folder = built(CLI, CLI_VERSION)
    # The Python language host is no part of the CLI's module, so the sandbox's pinned one stands beside it.
    for helper in tools.ensure(tools.PULUMI).glob("pulumi-*"):
        if not (folder / helper.name).exists():
            shutil.copy2(helper, folder)
    return folder


def folder_of_plugin() -> Path:
    installed = shutil.which(PLUGIN.name)
    return Path(installed).parent if installed else built(PLUGIN, PLUGIN_VERSION)


def built(program: Program, version: str) -> Path:
    folder = tools.cache_directory() / f"upstream-{program.name}-{version}"
    if (folder / program.name).exists():
        return folder
    if not shutil.which("go"):
        sys.exit(f"Building {program.name} needs Go 1.26 or later. Install Go, or put {program.name} on the PATH.")
    print(f"Building {program.name} {version} into {folder}, once.", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        module = Path(scratch)
        if program.main:
            (module / "main.go").write_text(program.main)
        _go(module, "mod", "init", "build")
        _go(module, "get", program.module)
        # Without optimisation, which the tests do not need and which is slow on these very large modules.
        _go(module, "build", "-gcflags=all=-N -l", f"-ldflags=-s -w {program.link_flags}", "-o=out", program.package)
        (module / "out").rename(folder / program.name)
    return folder


def _go(module: Path, *arguments: str) -> None:
    environment = {**os.environ, "CGO_ENABLED": "0", "GOFLAGS": "-mod=mod"}
    if subprocess.run(["go", *arguments], cwd=module, env=environment, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"`go {' '.join(arguments)}` failed; its error is above.")


if __name__ == "__main__":
    print(os.pathsep.join([str(folder_of_cli()), str(folder_of_plugin()), os.environ["PATH"]]))
