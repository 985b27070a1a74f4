"""Looks for a rehearsal's credentials wherever they must not be."""

import re
from pathlib import Path

from gpufleet_sandbox.aws.simulator import AwsSimulator
from gpufleet_sandbox.ocm.simulator import OcmSimulator

_PRIVATE_KEY = re.compile(r"PRIVATE KEY-----")


def credentials(run):
    """Every secret that the program could have seen, by a name for it."""
    found = dict(run.stack.secrets)
    if run.context.control_plane:
        found["the cluster's token"] = run.context.control_plane.token
    for simulator in run.context.simulators:
        if isinstance(simulator, AwsSimulator):
            found["the AWS key"] = simulator.identity.user.secret
        if isinstance(simulator, OcmSimulator):
            tokens = [*simulator.sso.access_tokens, *simulator.sso.refresh_tokens]
            found |= {f"OCM token {number}": token for number, token in enumerate(tokens)}
    return found


def leaks(run, results):
    """The state is read with its history and backups, and each result with the engine's event log."""
    state = run.project.directory.parent / "state"
    places = {path.name: path.read_text(errors="replace") for path in Path(state).rglob("*") if path.is_file()}
    places |= {f"the output of run {number}": f"{one.text}{one.events}" for number, one in enumerate(results)}
    secrets = credentials(run)
    found = [f"{name} in {place}" for place, text in places.items() for name in secrets if secrets[name] in text]
    return found + [f"a private key in {place}" for place, text in places.items() if _PRIVATE_KEY.search(text)]
