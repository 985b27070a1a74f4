"""The sandbox's OCI login, and the check of each request's signature."""

import base64
import hashlib
import json
import re
import shlex
from functools import cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from werkzeug.wrappers import Request

from gpufleet.spec.oke import OciLogin
from gpufleet_sandbox.oci.tenancy import TENANCY, ServiceError

_USER = "ocid1.user.oc1..sandbox"
_FINGERPRINT = ":".join(["00"] * 16)
_TOKEN = "sandbox-security-token"


@cache
def _key() -> rsa.RSAPrivateKey:
    # It guards nothing, and the SDK validates the key at each login, which is slow for a longer one.
    return rsa.generate_private_key(65537, 1024)


def write_config(directory: Path, login: OciLogin, region: str) -> Path:
    """One profile, as `oci setup config` or `oci session authenticate` would write the one that the stack names."""
    key, token, config = (directory / name for name in ("key.pem", "token", "config"))
    encoding, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    key.write_bytes(_key().private_bytes(encoding, serialization.PrivateFormat.PKCS8, plain) + b"OCI_API_KEY\n")
    token.write_text(_TOKEN)
    who = f"security_token_file={token}" if login.auth == "security-token" else f"user={_USER}"
    lines = [f"fingerprint={_FINGERPRINT}", f"key_file={key}", f"tenancy={TENANCY}", f"region={region}", who]
    config.write_text("\n".join([f"[{login.profile or 'DEFAULT'}]", *lines, ""]))
    return config


def write_command(directory: Path, token: str) -> None:
    """As much of the `oci` command as OKE's kubeconfigs need."""
    credential = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
    reply = shlex.quote(json.dumps({**credential, "status": {"token": token}}))
    command = directory / "oci"
    command.write_text(
        f'#!/bin/sh\n[ "$1 $2 $3" = "ce cluster generate-token" ] && echo {reply} && exit\n'
        'echo "In the sandbox, oci only makes cluster tokens." >&2\nexit 2\n'
    )
    command.chmod(0o700)


def authenticate(request: Request) -> None:
    refusal = ServiceError(
        401, "NotAuthenticated", "The required information to complete authentication was not provided."
    )
    fields = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("authorization", "")))
    if fields.get("keyId") not in (f"{TENANCY}/{_USER}/{_FINGERPRINT}", f"ST${_TOKEN}"):
        raise refusal
    path = request.environ["RAW_URI"].removeprefix(f"http://{request.host}")  # a proxy is sent the whole URL
    target = f"{request.method.lower()} {path}"
    names = fields.get("headers", "").split()
    signed = "\n".join(f"{n}: {target if n == '(request-target)' else request.headers.get(n)}" for n in names)
    digest = base64.b64encode(hashlib.sha256(request.get_data()).digest()).decode()
    if request.headers.get("x-content-sha256", digest) != digest:
        raise refusal
    try:
        signature = base64.b64decode(fields.get("signature", ""))
        _key().public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    except (InvalidSignature, ValueError):
        raise refusal from None
