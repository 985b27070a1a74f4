"""The provider of `Password`. Stacks' state holds this class's import path: it can never move."""

import secrets
import string
from typing import Any

from pulumi.dynamic import CreateResult, DiffResult, ResourceProvider

_LENGTH = 40
_KINDS = (string.ascii_uppercase, string.ascii_lowercase, string.digits)  # Determined wants one of each


class PasswordProvider(ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> DiffResult:
        return DiffResult(changes=False)

    def create(self, props: dict[str, Any]) -> CreateResult:
        while True:
            password = "".join(secrets.choice("".join(_KINDS)) for _ in range(_LENGTH))
            if all(set(password) & set(kind) for kind in _KINDS):
                return CreateResult("password", {"value": password})
