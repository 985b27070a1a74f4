"""One AWS call, read and answered by moto's own parsers and serializers."""

import re
import warnings
from importlib import import_module
from typing import Any
from wsgiref.types import WSGIEnvironment

from moto.core.exceptions import ServiceException
from moto.core.request import Request
from moto.core.responses import ActionResult, BaseResponse
from werkzeug.wrappers import Response

from gpufleet_sandbox.aws.faults import AwsFault

_BOTO_NAMES = {"servicequotas": "service-quotas", "elasticfilesystem": "efs"}


class Call:
    """`service` is spelt as IAM spells it."""

    def __init__(self, environ: WSGIEnvironment, account: str) -> None:
        self._request = Request({**environ, "HTTP_X_MOTO_ACCOUNT_ID": account})
        self._request.from_wsgi_server = True
        self._request.get_data()  # cached, so that it can be parsed twice
        scope = re.search(r"Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/", self._request.headers.get("Authorization", ""))
        self.key_id, self.service = scope.groups() if scope else ("", "sts")
        self._name = _BOTO_NAMES.get(self.service, self.service)
        self._codec = BaseResponse(self._name)
        self._codec.automated_parameter_parsing = True
        self._codec.setup_class(self._request)
        self.action: str = self._codec._get_action() or ""

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._codec.params)

    def answer(self, result: dict[str, Any] | AwsFault) -> Response:
        shaped = ServiceException(result.code, result.message) if isinstance(result, AwsFault) else result
        with warnings.catch_warnings():
            # Errors that every service shares, such as AccessDenied, are in no service's model.
            warnings.filterwarnings("ignore", ".*does not match an error shape")
            return _response(*self._codec.serialized(ActionResult(shaped)))

    def leave_to_moto(self) -> Response:
        dispatch = next(iter(import_module(f"moto.{self._name.replace('-', '')}.urls").url_paths.values()))
        return _response(*dispatch(self._request))


def _response(status: int, headers: dict[str, Any], body: str | bytes) -> Response:
    return Response(body, status, {name: str(value) for name, value in headers.items() if name != "status"})
