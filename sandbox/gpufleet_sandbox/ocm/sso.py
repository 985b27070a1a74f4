"""Red Hat's SSO: an offline token or a service account in, short-lived access tokens out."""

import base64
import json
import secrets
import time

from werkzeug.wrappers import Request, Response

from gpufleet_sandbox.ocm.errors import Json, Rejected, reply
from gpufleet_sandbox.ocm.world import RosaWorld
from gpufleet_sandbox.simulation import Context

TOKEN_PATH = "/auth/realms/redhat-external/protocol/openid-connect/token"


class Sso:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.service_account = ("sandbox-service-account", secrets.token_hex(16))
        self.access_tokens: dict[str, float] = {}  # when each expires
        self.refresh_tokens: dict[str, str] = {}  # the client of each
        self.grants: list[str] = []

    def refresh_token(self, client_id: str = "cloud-services", kind: str = "Offline") -> str:
        token = _jwt({"typ": kind, "azp": client_id})
        self.refresh_tokens[token] = client_id
        return token

    def access_token(self, seconds: int) -> str:
        expires = time.time() + seconds
        token = _jwt({"typ": "Bearer", "exp": int(expires)})
        self.access_tokens[token] = expires
        return token

    def grant(self, request: Request) -> Response:
        form, basic = request.form, request.authorization
        kind = form.get("grant_type", "")
        if kind == "client_credentials":
            if basic is None or (basic.username, basic.password) != self.service_account:
                return _refusal("unauthorized_client", "Invalid client or Invalid client credentials", 401)
        elif kind != "refresh_token":
            return _refusal("unsupported_grant_type", "Unsupported grant_type")
        elif form.get("refresh_token") not in self.refresh_tokens:
            return _refusal("invalid_grant", "Invalid refresh token")
        elif self.refresh_tokens[form["refresh_token"]] != form.get("client_id"):
            return _refusal("invalid_grant", "Invalid refresh token. Token client and authorized client don't match")
        self.grants.append(kind)
        seconds = self._context.world.section(RosaWorld).token_seconds
        granted = {"access_token": self.access_token(seconds), "expires_in": seconds, "token_type": "Bearer"}
        if kind == "refresh_token":
            granted["refresh_token"] = self.refresh_token(form["client_id"])
        return reply(granted)

    def authenticate(self, request: Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or token not in self.access_tokens:
            raise Rejected("Bearer token is not valid", 401)
        if time.time() >= self.access_tokens[token]:
            raise Rejected("Bearer token is expired", 401)


def _jwt(claims: Json) -> str:
    parts = (json.dumps({"alg": "RS256"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(32))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _refusal(code: str, description: str, status: int = 400) -> Response:
    return reply({"error": code, "error_description": description}, status)
