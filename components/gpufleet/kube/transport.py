"""An HTTP client for one kubeconfig context: its TLS settings, its proxy and its credential."""

import ipaddress
import ssl
import tempfile
from contextlib import suppress
from typing import Any
from urllib.request import getproxies_environment

import certifi
import httpx

from gpufleet.kube.config import Connection, Entry, host_of, with_scheme
from gpufleet.kube.credential import Credential, embedded
from gpufleet.kube.errors import KubeconfigError

CONNECT_SECONDS = 10


class _NamedContext(ssl.SSLContext):
    """Honours `tls-server-name`. httpx has an extension for that, but drops it inside a proxy's tunnel."""

    server_name: str | None = None

    def wrap_socket(self, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        kwargs["server_hostname"] = self.server_name or kwargs.get("server_hostname")
        return super().wrap_socket(*args, **kwargs)

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        kwargs["server_hostname"] = self.server_name or kwargs.get("server_hostname")
        return super().wrap_bio(*args, **kwargs)


def open_client(connection: Connection, credential: Credential, timeout: float) -> httpx.Client:
    headers = [("Accept", "application/json, */*"), ("User-Agent", "gpufleet"), *_impersonation(connection.user)]
    server = with_scheme(connection.server)
    # Like kubectl, send no credential in the clear.
    if credential.authorization and server.startswith("https:"):
        headers.append(("Authorization", credential.authorization))
    try:
        return httpx.Client(
            base_url=server,
            headers=headers,
            verify=_tls(connection.cluster, credential),
            proxy=proxy_for(connection),
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            trust_env=False,
        )
    except ssl.SSLError:
        raise KubeconfigError(f"A certificate or key of the context {connection.context!r} is not valid.") from None
    except (ValueError, httpx.InvalidURL):
        raise KubeconfigError(f"The server or proxy of the context {connection.context!r} is not a URL.") from None


def proxy_for(connection: Connection) -> str | None:
    """`proxy-url`, or else the environment's, by Go's rules: the Kubernetes provider must take the same route."""
    if "proxy-url" in connection.cluster:
        return str(connection.cluster["proxy-url"])
    proxies, host = getproxies_environment(), host_of(connection.server)
    proxy = proxies.get(with_scheme(connection.server).partition(":")[0])
    exempt = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().split(",")]
    if not proxy or any(_covers(pattern.strip(), host) for pattern in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(pattern: str, host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    domain = pattern.partition(":")[0].lstrip("*.")
    return pattern == "*" or (bool(domain) and f".{host}".endswith(f".{domain}"))


def _impersonation(user: Entry) -> list[tuple[str, str]]:
    headers = [(name, user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if key in user]
    headers += [("Group", group) for group in user.get("as-groups", [])]
    headers += [(f"Extra-{key}", value) for key, values in user.get("as-user-extra", {}).items() for value in values]
    return [(f"Impersonate-{name.replace('/', '%2F')}", str(value)) for name, value in headers]


def _tls(cluster: Entry, credential: Credential) -> ssl.SSLContext:
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = cluster.get("tls-server-name")
    # Go trusts any certificate in the bundle, root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.get("insecure-skip-tls-verify") is True:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority := embedded(cluster, "certificate-authority"):
        context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        # ROSA's API has a public certificate. Some builds of Python find no system store, so add certifi's.
        context.load_default_certs()
        context.load_verify_locations(certifi.where())
    if credential.certificate:
        # OpenSSL loads a key only from a file. This one is private to the user, and gone at once.
        with tempfile.NamedTemporaryFile() as file:
            file.write(credential.certificate)
            file.flush()
            context.load_cert_chain(file.name, password="")
    return context
