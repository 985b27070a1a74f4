import json
import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from gpufleet_sandbox.certificates import write_certificate


class FakeApi(ThreadingHTTPServer):
    """An HTTPS server that records each request, and answers with `answer(request) -> (status, body)`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls = write_certificate(folder, "server")
        self.client = write_certificate(folder, "client")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.tls)
        context.load_verify_locations(self.client.certificate)
        context.verify_mode = ssl.CERT_OPTIONAL
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda request: (200, {"items": []})

    @property
    def entry(self):
        return {"server": self.url, "certificate-authority": str(self.tls.certificate)}

    @property
    def tokens(self):
        return [request.headers.get("Authorization", "").removeprefix("Bearer ") for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        self.query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.certificate = self.connection.getpeercert()
        self.server.requests.append(self)
        status, body = self.server.answer(self)
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with FakeApi(tmp_path) as api:
        threading.Thread(target=api.serve_forever, args=(0.01,), daemon=True).start()
        yield api
        api.shutdown()


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    """`kubeconfig(name=(cluster, user), …)` writes a file, and adds it to KUBECONFIG. A cluster may be its URL."""
    paths = []

    def write(file="config", current=None, **contexts):
        clusters = {name: {"server": c} if isinstance(c, str) else c for name, (c, _) in contexts.items()}
        document = {
            "current-context": current,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
            "clusters": [{"name": name, "cluster": cluster} for name, cluster in clusters.items()],
            "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
        }
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(document))
        paths.append(str(path))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(dict.fromkeys(paths)))
        return path

    return write
