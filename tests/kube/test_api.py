import json
import socket

import pytest

from gpufleet.kube.api import CLUSTER_POLICY, NODE, POD, KubeApi
from gpufleet.kube.cluster import Locator
from gpufleet.kube.errors import KubeconfigError, KubeError, is_blip


@pytest.fixture
def login(server, kubeconfig):
    def as_user(user, **cluster):
        kubeconfig(a=({**server.entry, **cluster}, user))
        return KubeApi(Locator("a"))

    return as_user


@pytest.fixture
def plugin(tmp_path):
    """A user whose exec plugin prints `status`, with the number of its run in place of `RUN`."""

    def write(status=None, script=None, **settings):
        runs, path = tmp_path / "runs", tmp_path / "plugin"
        printed = json.dumps({"kind": "ExecCredential", "status": status})
        record = f'echo "$* $PROFILE $KUBERNETES_EXEC_INFO" >> {runs}'
        path.write_text(
            f"#!/bin/sh\n{record}\n" + (script or f"sed \"s/RUN/$(grep -c '' {runs})/\" <<'E'\n{printed}\nE")
        )
        path.chmod(0o755)
        return {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": str(path), **settings}}

    return write


def test_an_exec_plugin_gets_its_arguments_and_is_run_once(login, plugin, server, tmp_path):
    settings = {"args": ["generate-token", 7], "env": [{"name": "PROFILE", "value": "ml"}], "provideClusterInfo": True}
    api = login(plugin({"token": "t-RUN", "expirationTimestamp": "2999-01-01T00:00:00Z"}, **settings))

    api.list(NODE)
    api.list(NODE)

    assert server.tokens == ["t-1", "t-1"]
    *words, info = (tmp_path / "runs").read_text().split(" ", 3)
    assert words == ["generate-token", "7", "ml"]
    assert json.loads(info)["spec"]["cluster"]["server"] == server.url


def test_a_token_is_renewed_when_it_expires(login, plugin, server):
    api = login(plugin({"token": "t-RUN", "expirationTimestamp": "2001-01-01T00:00:00Z"}))

    api.list(NODE)
    api.list(NODE)

    assert server.tokens == ["t-1", "t-2"]


def test_a_refused_token_is_renewed_once(login, plugin, server):
    api = login(plugin({"token": "t-RUN"}))
    server.answer = lambda _: (401, {"message": "Unauthorized"})

    with pytest.raises(KubeError, match="Unauthorized") as refused:
        api.list(NODE)

    assert (server.tokens, refused.value.status) == (["t-1", "t-2"], 401)


def test_logging_in_again_rescues_a_long_wait(login, server):
    api = login({"token": "old"})
    api.list(NODE)
    login({"token": "new"})
    server.answer = lambda request: (200, {}) if request.headers["Authorization"] == "Bearer new" else (401, {})

    assert api.list(NODE) == []


def test_a_context_that_now_names_another_cluster_is_not_followed(login, server):
    api = login({"token": "old"})
    login({"token": "new"}, server=f"{server.url}/another")

    with pytest.raises(KubeconfigError, match="no longer points at"):
        api.list(NODE)
    assert server.requests == []


@pytest.mark.parametrize(
    ("settings", "said", "passing"),
    [
        ({"script": "echo session expired >&2; exit 1"}, "could not log in: session expired", True),
        ({"script": "echo hunter2"}, "did not print an ExecCredential", False),
        ({"status": {}}, "did not print an ExecCredential", False),
        ({"status": {"token": "hunter2\nX: y"}}, "holds a character", False),
        ({"command": "no-such-login-tool", "installHint": "Get the CLI."}, "Get the CLI.", False),
        ({"env": ["PROFILE"]}, "is malformed", False),
    ],
)
def test_a_plugin_that_fails_says_how(login, plugin, settings, said, passing):
    with pytest.raises(KubeError, match=said) as failed:
        login(plugin(**settings)).list(NODE)

    assert is_blip(failed.value) is passing
    assert "hunter2" not in str(failed.value)


def test_a_client_certificate_comes_from_files_or_from_a_plugin(login, plugin, server):
    certificate, key = server.client
    login({"client-certificate": str(certificate), "client-key": str(key)}).list(NODE)
    pair = json.dumps({"status": {"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()}})
    login(plugin(script=f"cat <<'E'\n{pair}\nE")).list(NODE)

    assert [request.certificate["subject"] for request in server.requests] == [((("commonName", "client"),),)] * 2


def test_no_token_goes_to_a_server_that_is_not_trusted(login, server):
    for cluster in ({"certificate-authority": str(server.client.certificate)}, {"tls-server-name": "other.example"}):
        with pytest.raises(KubeError, match="CERTIFICATE_VERIFY_FAILED"):
            login({"token": "t"}, **cluster).list(NODE)

    assert server.requests == []


def test_impersonation_is_passed_on(login, server):
    login({"token": "t", "as": "admin", "as-groups": ["a", "b"]}).list(NODE)

    headers = server.requests[0].headers
    assert (headers["Impersonate-User"], headers.get_all("Impersonate-Group")) == ("admin", ["a", "b"])


def test_a_list_follows_its_pages(login, server):
    pages = {None: {"items": [{"n": 1}], "metadata": {"continue": "more"}}, "more": {"items": [{"n": 2}]}}
    server.answer = lambda request: (200, pages[request.query.get("continue")])

    pods = login({}).list(POD, "ml", labels={"a": "b", "c": None})

    assert [(pod["kind"], pod["n"]) for pod in pods] == [("Pod", 1), ("Pod", 2)]
    assert [request.query["labelSelector"] for request in server.requests] == ["a=b,c"] * 2


def test_what_the_cluster_lacks_is_empty_and_a_name_stays_in_its_place(login, server):
    server.answer = lambda _: (404, "404 page not found")
    api = login({})

    assert (api.list(CLUSTER_POLICY), api.get(POD, "../secrets/a?b", "ml")) == ([], None)
    assert server.requests[1].path == "/api/v1/namespaces/ml/pods/..%2Fsecrets%2Fa%3Fb"


@pytest.mark.parametrize(
    ("status", "body", "said", "passing"),
    [
        (403, {"message": "nodes is forbidden"}, "nodes is forbidden", False),
        (429, {"message": "slow down"}, "slow down", True),
        (502, "<html>", "HTTP 502", True),
        (200, "<html>", "did not answer as a Kubernetes API", True),
    ],
)
def test_failures_are_told_apart(login, server, status, body, said, passing):
    server.answer = lambda _: (status, body)

    with pytest.raises(KubeError, match=said) as failed:
        login({}).list(NODE)

    assert is_blip(failed.value) is passing


def test_a_server_that_is_down_may_come_back(login):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(KubeError, match="Could not reach") as failed:
            login({}, server=f"https://127.0.0.1:{closed.getsockname()[1]}").list(NODE)

    assert is_blip(failed.value)
