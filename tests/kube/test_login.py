from dataclasses import replace

import pytest

from gpufleet.findings import Refusal
from gpufleet.kube.access import connect
from gpufleet.kube.api import NODE, KubeApi, KubeError
from gpufleet.kube.cluster import Cluster, Locator
from gpufleet.kube.login import check_access, explain_failure, locate, provider_kubeconfig
from gpufleet.spec.fleet import KubernetesLogin
from tests.support.planning import plan_program

OURS, THEIRS = "https://api.research.example:443", "https://api.production.example:443"
PRIVATE = "https://10.0.0.3:6443"
ROSA = Cluster("rosa", "abc", servers=(OURS,))
OKE = Cluster("oke", "ocid1.cluster.oc1.iad.a", servers=(OURS, PRIVATE))
TOKEN = {"token": "hunter2"}


def refusal(cluster, secret=None, **login):
    with pytest.raises(Refusal) as refused:
        locate(KubernetesLogin(**login), cluster, secret)
    [finding] = refused.value.findings
    return finding


def test_this_clusters_context_is_found_whichever_is_current(kubeconfig):
    kubeconfig(current="production", production=(THEIRS, TOKEN), logged_out=(OURS, {}), research=(OURS, TOKEN))

    assert locate(KubernetesLogin(), ROSA, None) == Locator("research")


def test_another_clusters_context_is_never_used(kubeconfig):
    path = kubeconfig(current="production", production=(THEIRS, TOKEN))

    by_default = refusal(ROSA)
    named = refusal(ROSA, context="production")
    in_secret = refusal(ROSA, secret=path.read_text())

    assert f"No context in {path} is for {OURS}" in by_default.message
    assert f"oc login {OURS}" in by_default.fix
    assert named.path == "kubernetes.context"
    assert f"is for {THEIRS}, but this cluster is at {OURS}" in named.message
    assert "No context in the secret gpufleet:kubeconfig" in in_secret.message
    assert "hunter2" not in f"{by_default}{named}{in_secret}"


def test_a_tunnel_does_not_excuse_another_clusters_context(kubeconfig):
    kubeconfig(production=(THEIRS, TOKEN), research=(OURS, TOKEN))
    tunnel = "https://127.0.0.1:16443"

    assert refusal(ROSA, context="production", endpoint=tunnel).path == "kubernetes.context"
    assert locate(KubernetesLogin(endpoint=tunnel), ROSA, None) == Locator("research", server=tunnel)


def test_a_misspelt_context_lists_those_that_fit(kubeconfig):
    kubeconfig(production=(THEIRS, TOKEN), research=(OURS, TOKEN))

    assert refusal(ROSA, context="reserch").fix == "This cluster's contexts are: research."


def test_the_clouds_kubeconfig_is_the_last_resort_and_never_replaces_a_named_login(kubeconfig):
    cluster = replace(OKE, kubeconfig=kubeconfig(clouds=(OURS, {})).read_text())
    kubeconfig(production=(THEIRS, TOKEN))

    assert locate(KubernetesLogin(), cluster, None) == Locator("clouds", cluster.kubeconfig)
    assert refusal(cluster, context="clouds").path == "kubernetes.context"
    kubeconfig(mine=(OURS, TOKEN))
    assert locate(KubernetesLogin(), cluster, None) == Locator("mine")


def test_the_private_endpoint_is_reached_with_the_public_contexts_login(kubeconfig):
    kubeconfig(public=(OURS, TOKEN))

    assert locate(KubernetesLogin(endpoint="private"), OKE, None) == Locator("public", server=PRIVATE)


@pytest.mark.parametrize(
    ("cluster", "login", "path"),
    [
        (ROSA, {"endpoint": "private"}, "kubernetes.endpoint"),
        (replace(OKE, servers=(OURS,)), {"endpoint": "private"}, "kubernetes.endpoint"),
        (OKE, {"endpoint": "http://127.0.0.1:8001"}, "kubernetes.endpoint"),
        (OKE, {"proxy_url": "user:hunter2@proxy"}, "kubernetes.proxyUrl"),
    ],
)
def test_a_route_that_cannot_work_is_refused(kubeconfig, cluster, login, path):
    kubeconfig(a=(OURS, TOKEN))

    finding = refusal(cluster, **login)

    assert finding.path == path
    assert "hunter2" not in str(finding)


def test_the_provider_stores_no_token_and_gets_the_one_of_the_moment(kubeconfig, server):
    kubeconfig(a=({**server.entry, "server": "https://localhost:1"}, TOKEN), b=(THEIRS, TOKEN))

    stored = provider_kubeconfig(Locator("a", server=server.url))
    kubeconfig(a=(server.entry, {"token": "renewed"}))
    KubeApi(Locator(kubeconfig=stored)).list(NODE)

    assert "hunter2" not in stored
    assert THEIRS not in stored
    assert server.tokens == ["renewed"]


def test_the_provider_stores_no_path_of_this_machine(kubeconfig):
    kubeconfig(a=(OURS, TOKEN))

    [provider] = plan_program(lambda: connect("cluster", ROSA, Locator("a")))

    assert (provider.get("context"), provider.get("kubeconfig"), provider.get("clusterIdentifier")) == ("a", "", "abc")


def test_access_names_what_is_denied_and_asks_only_for_what_the_stack_needs(kubeconfig, server):
    kubeconfig(a=(server.entry, TOKEN))
    server.answer = lambda request: (
        201,
        {"status": {"allowed": request.body["spec"]["resourceAttributes"]["resource"] != "clusterrolebindings"}},
    )

    [finding] = check_access(Locator("a"), ROSA)

    assert finding.message.endswith("may not create clusterrolebindings.")
    assert check_access(Locator("a"), ROSA, installs=False) == []


def test_an_expired_login_says_how_to_renew_it(kubeconfig, server):
    kubeconfig(a=(server.entry, TOKEN))
    server.answer = lambda _: (401, {"message": "Unauthorized"})

    [finding] = check_access(Locator("a"), OKE)

    assert f"create-kubeconfig --cluster-id {OKE.id}" in finding.fix


def test_a_private_endpoint_out_of_reach_is_called_that():
    finding = explain_failure(KubeError(f"Could not reach {PRIVATE}: timed out"), PRIVATE, OKE)

    assert (finding.path, "private endpoint" in finding.message) == ("kubernetes.endpoint", True)
