import os
import socket
from contextlib import ExitStack

import pytest

from gpufleet.spec.parse import parse
from gpufleet.stack import Stack
from gpufleet_sandbox.certificates import write_certificate
from gpufleet_sandbox.oci.simulator import OciSimulator
from gpufleet_sandbox.simulation import ClusterApi, Context
from gpufleet_sandbox.world import parse_world
from tests.oke.deploying import Deployment
from tests.support.rehearsal import example


class CloudOnly:
    """As much of a rehearsal as a `Deployment` needs, at a tenth of the cost. Nothing answers at the cluster's API."""

    def __init__(self, context):
        self.context, self.stack = context, Stack("gpufleet", "sandbox")

    @property
    def spec(self):
        return self.context.spec

    def configure(self, fleet):
        self.context.spec = parse(fleet).require()

    def change_world(self, world):
        self.context.world = parse_world(world)


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """`cloud(fleet, world)` gives a `Deployment` on simulated OCI alone."""
    with ExitStack() as cleanup:
        dead_end = cleanup.enter_context(socket.socket())
        dead_end.bind(("127.0.0.1", 0))
        ca = write_certificate(tmp_path, "cluster").certificate
        api = ClusterApi(f"https://127.0.0.1:{dead_end.getsockname()[1]}", "token", ca, tmp_path / "none", "1.34.2")
        contexts = []

        def start(fleet="oke", world=None):
            spec = parse(example(fleet) if isinstance(fleet, str) else fleet).require()
            context = Context(spec, parse_world(world), tmp_path / str(len(contexts)), api)
            contexts.append(context)
            cleanup.callback(context.close)
            simulator = OciSimulator(context)
            context.simulators.append(simulator)
            simulator.start()
            for name, value in simulator.environment().items():
                monkeypatch.setenv(name, value)
            return Deployment(CloudOnly(context))

        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
        for name in list(os.environ):
            if name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        yield start
    assert not [crash for context in contexts for crash in context.crashes]


@pytest.fixture
def deployment(rehearse):
    """As `cloud`, with a real Kubernetes API and simulated nodes."""
    return lambda fleet="oke", world=None: Deployment(rehearse(fleet, world))
