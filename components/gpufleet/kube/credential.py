"""A kubeconfig user's credential.

`python -m gpufleet.kube.credential CONTEXT` is an exec plugin that prints that context's token of the moment. Stacks
hold this module's name in their state, in place of a token that would expire.
"""

import base64
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpufleet.kube.config import Connection, Entry, load_kubeconfig
from gpufleet.kube.errors import KubeconfigError, KubeError

EXEC_V1 = "client.authentication.k8s.io/v1"
PLUGIN_SECONDS = 120  # long enough for a login in a browser


@dataclass(frozen=True, repr=False)
class Credential:
    authorization: str | None = None
    certificate: bytes | None = None  # PEM, followed by its key
    expires: datetime | None = None

    @property
    def stale(self) -> bool:
        return self.expires is not None and self.expires - datetime.now(UTC) < timedelta(seconds=10)


def credential_of(connection: Connection) -> Credential:
    user = connection.user
    certificate, key = embedded(user, "client-certificate"), embedded(user, "client-key")
    pair = certificate + b"\n" + key if certificate and key else None
    if token := _read(user["tokenFile"]).decode(errors="replace") if "tokenFile" in user else inline_token(user):
        return Credential(_bearer(token), pair)
    if "username" in user:
        login = f"{user['username']}:{user.get('password', '')}"
        return Credential(f"Basic {base64.b64encode(login.encode()).decode()}", pair)
    if "exec" in user and not pair:
        return _run_plugin(connection)
    return Credential(None, pair)


def inline_token(user: Entry) -> str | None:
    provided = (user.get("auth-provider") or {}).get("config") or {}
    token = user.get("token") or provided.get("id-token") or provided.get("access-token")
    return str(token) if token else None


def embedded(entry: Entry, key: str) -> bytes | None:
    """What a kubeconfig gives either as `<key>-data` or as a file named by `<key>`."""
    if f"{key}-data" not in entry:
        return _read(entry[key]) if key in entry else None
    try:
        return base64.b64decode(entry[f"{key}-data"])
    except (ValueError, TypeError):
        raise KubeconfigError(f"The kubeconfig's {key}-data is not base64.") from None


def token_plugin(context: str) -> Entry:
    """A kubeconfig user who has, at each call, the token that `context` has then."""
    arguments = ["-m", "gpufleet.kube.credential", context]
    return {"exec": {"apiVersion": EXEC_V1, "command": sys.executable, "args": arguments, "interactiveMode": "Never"}}


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        # The HTTP library's own complaint would quote it.
        raise KubeconfigError("The kubeconfig's token holds a character that no token has.")
    return f"Bearer {token}"


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as failure:
        raise KubeconfigError(f"Could not read {path}, which the kubeconfig names: {failure.strerror}.") from None


def _run_plugin(connection: Connection) -> Credential:
    plugin = connection.user["exec"]
    command = plugin.get("command")
    request: Entry = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        request["cluster"] = _cluster_info(connection.cluster)
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": request}
    try:
        variables = {str(variable["name"]): str(variable["value"]) for variable in plugin.get("env") or []}
        ran = subprocess.run(
            [command, *map(str, plugin.get("args") or [])],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(info)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PLUGIN_SECONDS,
        )
    except (KeyError, TypeError, ValueError):
        raise KubeconfigError(f"The exec plugin of the context {connection.context!r} is malformed.") from None
    except OSError as failure:
        hint = plugin.get("installHint") or "Install it, and put it on the PATH."
        raise KubeconfigError(f"Could not run `{command}` to log in: {failure.strerror}. {hint}") from None
    except subprocess.TimeoutExpired:
        raise KubeError(f"`{command}` gave no credential within {PLUGIN_SECONDS} s.") from None
    if ran.returncode:
        raise KubeError(f"`{command}` could not log in: {ran.stderr.decode(errors='replace').strip()[-500:]}")
    try:
        return _granted(json.loads(ran.stdout)["status"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise KubeconfigError(f"`{command}` did not print an ExecCredential with a token or a certificate.") from None


def _granted(status: Entry) -> Credential:
    token, expiry = status.get("token"), status.get("expirationTimestamp")
    pair = None
    if status.get("clientCertificateData") or not token:
        pair = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
    expires = datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None
    return Credential(_bearer(token) if token else None, pair, expires)


def _cluster_info(cluster: Entry) -> Entry:
    shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {key: cluster[key] for key in shared if key in cluster}
    if authority := embedded(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for extension in cluster.get("extensions") or []:
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info


def _print_token(context: str) -> None:
    try:
        token = inline_token(load_kubeconfig().connection(context).user)
    except KubeError as failure:
        sys.exit(str(failure))
    if not token:
        sys.exit(f"The context {context!r} has no token. Log in again.")
    json.dump({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": {"token": token}}, sys.stdout)


if __name__ == "__main__":
    _print_token(sys.argv[1])
