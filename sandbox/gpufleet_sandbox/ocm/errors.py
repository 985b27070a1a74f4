"""How OCM answers, and refuses."""

import json
import uuid
from http import HTTPStatus
from typing import Any

from werkzeug.wrappers import Request, Response

Json = dict[str, Any]
ROOT = "/api/clusters_mgmt/v1"


class Rejected(Exception):
    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status

    def response(self) -> Response:
        error = {"kind": "Error", "id": str(self.status), "href": f"{ROOT}/errors/{self.status}"}
        details = {"code": f"CLUSTERS-MGMT-{self.status}", "reason": str(self), "operation_id": str(uuid.uuid4())}
        return reply(error | details, self.status)


def reply(body: Json, status: int = 200) -> Response:
    return Response(json.dumps(body), status, mimetype="application/json")


def passing_failure(_request: Request, status: int) -> Response:
    if status == 503:  # from the gateway
        return Response("<html><body>Application is not available</body></html>", status, mimetype="text/html")
    return Rejected(HTTPStatus(status).phrase, status).response()
