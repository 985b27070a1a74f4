"""The pytest fixtures `gpu_fleet` and `ephemeral_fleet`.

Each stack is a `gpufleet ephemeral` process whose command waits on a pipe from pytest. So the stack goes when its TTL
ends in the middle of a test, and when pytest is killed.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

_GPUFLEET = "from gpufleet_cli.main import main; main()"
_HOLD = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"


@dataclass(frozen=True)
class EphemeralFleet:
    stack: str
    outputs: dict[str, Any]
    namespace: str | None  # None for plain hosts, as is the kubeconfig
    kubeconfig: Path | None
    env: dict[str, str] = field(repr=False)  # for a subprocess, such as kubectl


@contextmanager
def deployed(
    stack: str | Path, ttl: str, *, id: str | None = None, keep: bool = False, cwd: Path | None = None
) -> Iterator[EphemeralFleet]:
    options = [f"--ttl={ttl}", *([f"--id={id}"] if id else []), *(["--keep"] if keep else [])]
    argv = [sys.executable, "-c", _GPUFLEET, "ephemeral", *options, "--", str(stack), sys.executable, "-I", "-c", _HOLD]
    run = subprocess.Popen(argv, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert run.stdout is not None
    announced = b""
    try:
        if announced := run.stdout.readline():
            env = json.loads(announced)
            outputs = json.loads(Path(env["GPUFLEET_OUTPUTS"]).read_bytes())
            kubeconfig = Path(env["KUBECONFIG"]) if "KUBECONFIG" in env else None
            yield EphemeralFleet(env["GPUFLEET_STACK"], outputs, env.get("GPUFLEET_NAMESPACE"), kubeconfig, env)
    except BaseException:
        if not announced:
            run.terminate()
        raise
    finally:
        run.communicate()
    if run.returncode or not announced:
        problem = "outlived its TTL, or was not destroyed and may still bill" if announced else "did not come up"
        message = f"The copy of {stack} {problem}: `gpufleet ephemeral` returned {run.returncode}. See its stderr."
        pytest.fail(message, pytrace=False)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpufleet", "the fixture gpu_fleet")
    group.addoption("--gpufleet-stack", help="the stack to copy; without it, tests that need gpu_fleet are skipped")
    group.addoption("--gpufleet-ttl", default="2h", help="the longest that the copy may live (default: 2h)")
    group.addoption("--gpufleet-id", help="a name for the run, such as pr-123")
    group.addoption("--gpufleet-keep", action="store_true", help="leave the copy up until its TTL")


@pytest.fixture(scope="session")
def ephemeral_fleet() -> Iterator[Callable[..., EphemeralFleet]]:
    """`ephemeral_fleet(stack, ttl, id=None, keep=False)` deploys a copy, which is destroyed when the session ends."""
    with ExitStack() as fleets:
        yield lambda *arguments, **options: fleets.enter_context(deployed(*arguments, **options))


@pytest.fixture(scope="session")
def gpu_fleet(pytestconfig: pytest.Config, ephemeral_fleet: Callable[..., EphemeralFleet]) -> EphemeralFleet:
    """A copy of the stack that --gpufleet-stack names, for the whole session."""
    stack, ttl, id, keep = (pytestconfig.getoption(f"gpufleet_{name}") for name in ("stack", "ttl", "id", "keep"))
    if not stack:
        pytest.skip("needs GPUs: give --gpufleet-stack")
    return ephemeral_fleet(stack, ttl, id=id, keep=keep, cwd=pytestconfig.invocation_params.dir)
