import os

import pytest

from gpufleet.kube.cluster import Locator
from gpufleet.kube.config import load_kubeconfig, resolve, same_server
from gpufleet.kube.errors import KubeconfigError
from gpufleet.kube.transport import proxy_for

ONE, TWO = "https://api.one.example:6443", "https://api.two.example:6443"


def test_the_first_file_to_define_a_name_or_a_current_context_keeps_it(kubeconfig):
    kubeconfig("first", shared=(ONE, {"token": "first"}))
    kubeconfig("second", current="other", shared=(TWO, {"token": "second", "username": "u"}), other=(TWO, {}))
    kubeconfig("third", current="shared")

    shared = resolve(Locator("shared"))

    assert (shared.server, shared.user) == (ONE, {"token": "first"})
    assert resolve(Locator()).context == "other"


def test_missing_and_empty_files_are_passed_over(kubeconfig, tmp_path, monkeypatch):
    real = kubeconfig(a=(ONE, {}))
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, (tmp_path / "absent", "", tmp_path / "empty", real))))

    assert list(load_kubeconfig().contexts) == ["a"]


def test_a_relative_path_starts_from_the_file_that_holds_it(kubeconfig, tmp_path):
    kubeconfig("one/config", a=({"server": ONE, "certificate-authority": "ca.crt"}, {"exec": {"command": "./login"}}))
    kubeconfig("two/config", b=(TWO, {"tokenFile": "token", "exec": {"command": "oci"}}))

    a, b = resolve(Locator("a")), resolve(Locator("b"))

    assert a.cluster["certificate-authority"] == str(tmp_path / "one/ca.crt")
    assert a.user["exec"]["command"] == str(tmp_path / "one/login")
    assert b.user == {"tokenFile": str(tmp_path / "two/token"), "exec": {"command": "oci"}}


def test_a_secret_kubeconfig_is_not_mixed_with_the_users_files(kubeconfig):
    secret = kubeconfig(mine=(ONE, {})).read_text()
    kubeconfig(theirs=(TWO, {}))

    with pytest.raises(KubeconfigError, match=r"no context 'theirs'\. Its contexts: mine\."):
        resolve(Locator("theirs", secret))


@pytest.mark.parametrize(
    "text",
    [
        "users: [{name: a, user: {token: hunter2}",
        "hunter2",
        "users: hunter2",
        "users: [{user: {token: hunter2}}]",
        "users: [{name: a, user: {token: hunter2, exec: {}}}]",
        "users: [{name: a, user: {auth-provider: hunter2}}]",
    ],
)
def test_a_broken_file_is_named_and_never_quoted(kubeconfig, text):
    path = kubeconfig()
    path.write_text(text)

    with pytest.raises(KubeconfigError) as refused:
        load_kubeconfig()

    assert str(refused.value) == f"{path} is not a valid kubeconfig."


def test_a_tunnel_still_expects_the_clusters_certificate(kubeconfig):
    kubeconfig(a=(ONE, {}))

    tunnelled = resolve(Locator("a", server="https://127.0.0.1:16443"))

    assert tunnelled.cluster == {"server": "https://127.0.0.1:16443", "tls-server-name": "api.one.example"}


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("https://API.example", "https://api.example:443/", True),
        ("10.0.0.3:6443", "https://10.0.0.3:6443", True),
        ("https://api.example:6443", "https://api.example", False),
        ("https://api.example", "https://api.example.org", False),
        ("https://gateway.example/k8s/a", "https://gateway.example/k8s/b", False),
        ("", "", False),
        ("https://[", "https://[", False),
    ],
)
def test_which_urls_are_one_server(one, other, same):
    assert same_server(one, other) is same


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        (ONE, "", True),
        (ONE, "other.example, .one.example", False),
        (ONE, "ne.example", True),
        ("https://10.0.0.3:6443", "10.0.0.0/8", False),
        ("https://127.0.0.1:6443", "", False),
    ],
)
def test_the_environments_proxy_applies_as_it_does_for_kubectl(kubeconfig, monkeypatch, url, no_proxy, proxied):
    kubeconfig(a=(url, {}))
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", no_proxy)

    assert proxy_for(resolve(Locator("a"))) == ("http://proxy.example:3128" if proxied else None)
    assert proxy_for(resolve(Locator("a", proxy_url="socks5://bastion.example"))) == "socks5://bastion.example"
