"""Serves stand-in plugins from the sandbox's own process, so that no SDK is imported for each run of Pulumi."""

import shlex
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from gpufleet_sandbox.plugins.handler import Package
from gpufleet_sandbox.serving import LOOPBACK

# What the engine starts. It asks us for a provider, prints its port, and holds the line for as long as it is wanted.
_LAUNCHER = """
import _socket, os, sys
line = _socket.socket()
line.connect((sys.argv[1], int(sys.argv[2])))
line.sendall(sys.argv[3].encode() + b"\\n")
while port := line.recv(16):
    os.write(1, port)
"""


class PluginHost:
    def __init__(self, packages: Mapping[str, Package], record_crash: Callable[[], None]) -> None:
        class Line(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                import grpc
                from pulumi.runtime.proto.provider_pb2_grpc import add_ResourceProviderServicer_to_server

                from gpufleet_sandbox.plugins.provider import Provider

                name = self.rfile.readline(100).decode().strip()
                provider = Provider(packages[name], sdk_version(name), record_crash)
                server = grpc.server(ThreadPoolExecutor(64), options=[("grpc.max_receive_message_length", -1)])
                add_ResourceProviderServicer_to_server(provider, server)
                port = server.add_insecure_port(f"{LOOPBACK}:0")
                server.start()
                try:
                    self.wfile.write(f"{port}\n".encode())
                    self.rfile.read()
                finally:
                    provider.abandoned.set()
                    server.stop(0)

        self._server = socketserver.ThreadingTCPServer((LOOPBACK, 0), Line)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def launcher(self, name: str) -> list[str]:
        return [sys.executable, "-I", "-S", "-c", _LAUNCHER, LOOPBACK, str(self._server.server_address[1]), name]

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def sdk_version(name: str) -> str:
    return version(f"pulumi-{name}")


def install_plugin(pulumi_home: Path, name: str, argv: Sequence[str]) -> None:
    """Under the version that the SDK will ask for."""
    script = pulumi_home / "plugins" / f"resource-{name}-v{sdk_version(name)}" / f"pulumi-resource-{name}"
    script.parent.mkdir(parents=True)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
    script.chmod(0o755)
