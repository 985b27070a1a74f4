"""Where the API server calls the simulated cluster: the kubelets' logs, and Kueue's webhook."""

import json
import socket
import ssl
from wsgiref.types import WSGIApplication

from werkzeug.wrappers import Request, Response

from gpufleet.kube.api import POD
from gpufleet_sandbox.certificates import Certificate
from gpufleet_sandbox.cluster import kueue
from gpufleet_sandbox.cluster.kubelet import Kubelets
from gpufleet_sandbox.cluster.state import State
from gpufleet_sandbox.serving import Server


class TlsServer(Server):
    def __init__(self, app: WSGIApplication, tls: Certificate) -> None:
        super().__init__(app)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*tls)
        self._server.get_request = lambda: _secured(context, self._server.socket)  # type: ignore[method-assign]
        self.url = self.url.replace("http:", "https:")


def _secured(context: ssl.SSLContext, listener: socket.socket) -> tuple[socket.socket, object]:
    connection, address = listener.accept()
    return context.wrap_socket(connection, server_side=True), address


def answer(state: State, kubelets: Kubelets, request: Request) -> Response:
    match request.path.strip("/").split("/"):
        case ["containerLogs", namespace, name, container]:
            pod = state.store.get(POD, name, namespace)
            outcome = kubelets.outcome(pod, container) if pod else None
            if outcome is None or outcome.phase == "waiting":
                return Response(f'container "{container}" in pod "{name}" is waiting to start', 400)
            return Response(outcome.log)
        case ["kueue"] if state.running("kueue"):
            return Response(json.dumps(kueue.review(request.get_json()["request"])), content_type="application/json")
        case ["kueue"]:
            return Response('no endpoints available for service "kueue-webhook-service"', 503)
    return Response("The sandbox runs no containers, so it serves their logs and nothing else.", 404)
