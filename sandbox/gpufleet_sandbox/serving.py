"""Serves a simulated API on 127.0.0.1, and is the one place where its passing failures are injected."""

import json
import random
import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

from gpufleet_sandbox.certificates import Certificate
from gpufleet_sandbox.world import Transient

LOOPBACK = "127.0.0.1"

Failure = Callable[[Request, int], Response]  # words a 429, 500 or 503 as the service would


def json_failure(request: Request, status: int) -> Response:
    code = "TooManyRequests" if status == 429 else "InternalServerError"
    body = json.dumps({"code": code, "message": "Try again later."})
    return Response(body, status, content_type="application/json")


class Flaky:
    """Fails a seeded share of calls, and never the same call three times running, so that retrying always works."""

    def __init__(self, app: WSGIApplication, transient: Callable[[], Transient], failure: Failure) -> None:
        self._app = app
        self._transient = transient
        self._failure = failure
        self._random = random.Random(transient().seed)
        self._streaks: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()
        self.injected: list[str] = []

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        fault = self._draw(request)
        if fault is None:
            return self._app(environ, start_response)
        if fault != "lost":
            request.get_data()
            return self._failure(request, int(fault))(environ, start_response)
        Response.from_app(self._app, environ, buffered=True)
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionResetError  # werkzeug takes this for a dropped connection, and says nothing

    def _draw(self, request: Request) -> str | None:
        call = (request.method, request.path)
        with self._lock:
            streak = self._streaks.pop(call, 0)
            if self._random.random() >= self._transient().rate or streak == 2:
                return None
            self._streaks[call] = streak + 1
            self.injected.append(self._random.choice(("429", "500", "503", "lost")))
            return self.injected[-1]


class _Quiet(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: Any) -> None:
        if type == "error":
            super().log(type, message, *args)


class Server:
    def __init__(self, app: WSGIApplication, tls: Certificate | None = None) -> None:
        files = (str(tls.certificate), str(tls.key)) if tls else None
        self._server = make_server(LOOPBACK, 0, app, threaded=True, request_handler=_Quiet, ssl_context=files)
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self) -> None:
        self._server.shutdown()
