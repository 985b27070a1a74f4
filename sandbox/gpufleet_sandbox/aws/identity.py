"""STS: whose keys a call is signed with. Signatures themselves are not checked."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from gpufleet_sandbox.aws.faults import AwsFault
from gpufleet_sandbox.simulation import Context

HOME_ACCOUNT = "123456789012"


@dataclass(frozen=True)
class Keys:
    account: str
    id: str
    secret: str
    token: str = ""


class Identity:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.issued: dict[str, Keys] = {}
        self.user = self._issue("AKIA", HOME_ACCOUNT)

    def account_of(self, key_id: str) -> str:
        if key_id not in self.issued:
            raise AwsFault("InvalidClientTokenId", "The security token included in the request is invalid.")
        return self.issued[key_id].account

    def assume_role(self, params: dict[str, Any]) -> dict[str, Any]:
        """Only the stack's own role trusts the user."""
        role, login = params["RoleArn"], self._context.spec.aws
        if (role, params.get("ExternalId")) != (login.role_arn, login.external_id):
            raise AwsFault("AccessDenied", f"The user is not authorized to perform: sts:AssumeRole on resource: {role}")
        keys = self._issue("ASIA", role.split(":")[4], secrets.token_urlsafe(48))
        return {
            "Credentials": {
                "AccessKeyId": keys.id,
                "SecretAccessKey": keys.secret,
                "SessionToken": keys.token,
                "Expiration": datetime.now(UTC) + timedelta(seconds=params.get("DurationSeconds", 3600)),
            }
        }

    def _issue(self, prefix: str, account: str, token: str = "") -> Keys:
        keys = Keys(account, prefix + secrets.token_hex(8).upper(), secrets.token_hex(20), token)
        self.issued[keys.id] = keys
        return keys
