"""How AWS refuses a call."""

import json

from werkzeug.wrappers import Request, Response


class AwsFault(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


def passing_failure(request: Request, status: int) -> Response:
    throttled = status == 429
    if "X-Amz-Target" in request.headers:
        code = "TooManyRequestsException" if throttled else "ServiceException"
        return Response(json.dumps({"__type": code, "Message": "Try again."}), status, mimetype="application/json")
    ec2 = "/ec2/" in request.headers.get("Authorization", "")
    code = ("RequestLimitExceeded" if ec2 else "Throttling") if throttled else "InternalError"
    error = f"<Error><Code>{code}</Code><Message>Try again.</Message></Error>"
    body = f"<Response><Errors>{error}</Errors></Response>" if ec2 else f"<ErrorResponse>{error}</ErrorResponse>"
    return Response(body, (503 if ec2 else 400) if throttled else status, mimetype="text/xml")
