"""Stacks that are refused, or warned of, with no cluster to look at."""

import pytest

from gpufleet.pools import plan_pools
from gpufleet.spec.fleet import FleetSpec
from gpufleet.spec.parse import parse
from tests.operators.fleets import A10, G5, H100, P4D, ROCE, RUNAI, ephemeral, oke, rosa

V100 = {**A10, "type": "VM.GPU3.1"}
KUEUE = {"kind": "kueue"}

REFUSED = [
    (oke(versions="2020-01"), "versions", "2026-12"),
    (oke(operators={"driver": 470}), "operators.driver", "580, 595"),
    (oke({"old": V100}, operators={"driver": 595}), "operators.driver", 'pools.old.driver: "580.173.02"'),
    (oke({"new": {**H100, "type": "BM.GPU.B200.8", "driver": 535}}), "pools.new.driver", "R570 or later"),
    (rosa({"a": {**G5, "driver": "preinstalled"}}), "pools.a.driver", "no driver of their own"),
    (rosa({"a": {**G5, "mig": "1g.5gb"}}), "pools.a.mig", "timeSlices"),
    (rosa({"a": {**P4D, "mig": "1g.20gb"}}), "pools.a.mig", "1g.5gb, 1g.10gb"),
    (rosa({"a": {**P4D, "mig": "1g.5gb", "labels": {"nvidia.com/mig.config": "x"}}}), "pools.a.mig", "Keep one"),
    (oke({"a": {**ROCE, "mig": "1g.10gb"}}), "pools.a.mig", "NCCL"),
    (rosa({"a": {**G5, "timeSlices": 10**6}}), "pools.a.timeSlices", "1000"),
    (
        rosa({"a": {**P4D, "mig": "1g.5gb"}}, operators={"gpu": {"values": {"mig": {"strategy": "single"}}}}),
        "operators.gpu.values.mig.strategy",
        "migStrategy",
    ),
    (rosa(operators={"rdma": "network-operator"}), "operators.rdma", "OKE"),
    (oke(operators={"network": {"mode": "existing"}}), "operators.network", "rdma: network-operator"),
    (rosa(operators={"gpu": {"version": "v26.7.0"}}), "operators.gpu.version", '"v26.7"'),
    (oke(operators={"gpu": {"version": "stable"}}), "operators.gpu.version", "v26.7.0"),
    (oke(operators={"gpu": {"version": 26.7}}), "operators.gpu.version", "quotes"),
    (oke(operators={"gpu": {"catalog": "mirror"}}), "operators.gpu.catalog", "repository"),
    (oke(operators={"gpu": {"values": ["a"]}}), "operators.gpu.values", "mapping"),
    (oke(operators={"gpu": {"repository": "charts.example.com"}}), "operators.gpu.repository", "https://"),
    (
        oke(operators={"gpu": {"values": {"driver": {"manager": "x"}}}}),
        "operators.gpu.values.driver.manager",
        "mapping",
    ),
    (rosa(operators={"gpu": {"values": {"gds": True}}}), "operators.gpu.values.gds", "enabled"),
    (oke(operators={"registry": "a b"}), "operators.registry", "host"),
    (oke(teams={"a": 1}), "teams", "kueue"),
    (oke(scheduler=RUNAI, teams={"a": 1}), "teams", "Projects"),
    (oke(scheduler={**RUNAI, "clusterUid": None}), "scheduler.clusterUid", "wizard"),
    (oke(scheduler={**RUNAI, "version": "2.23.34"}), "scheduler.version", "2.23.35"),
    (
        oke(scheduler={**RUNAI, "values": {"controlPlane": {"bootstrapToken": "x"}}}),
        "scheduler.values.controlPlane.bootstrapToken",
        "--secret",
    ),
    (rosa(scheduler={**RUNAI, "ingressClass": "nginx"}), "scheduler.ingressClass", "router"),
    (oke(scheduler={**KUEUE, "clusterUrl": "a.example.com"}), "scheduler.clusterUrl", "Only Run:ai"),
    (oke(scheduler=KUEUE, teams={"Big_Team": 1}), "teams.Big_Team", "namespace"),
    (oke(scheduler=KUEUE, teams={"kube-system": 1}), "teams.kube-system", "belongs to the cluster"),
    (oke(scheduler=KUEUE, teams={"a": 1, "b": {"gpus": 1, "namespace": "a"}}), "teams.b", "`a`"),
    (oke(scheduler=KUEUE, teams={"a": {"gpus": {"serv": 1}}}), "teams.a.gpus.serv", "`serve`"),
    (oke(scheduler=KUEUE, teams={"a": {"gpus": -1}}), "teams.a.gpus", "0 or more"),
    (oke(scheduler=KUEUE, teams={"a": {"gpus": 1.5}}), "teams.a.gpus", "whole number"),
    (
        rosa({"a": {**G5, "taints": [f"t{n}:NoSchedule" for n in range(8)]}}, scheduler=KUEUE, teams={"a": 1}),
        "pools.a.taints",
        "at most 8",
    ),
]


@pytest.mark.parametrize(("fleet", "path", "advice"), REFUSED, ids=[path for _, path, _ in REFUSED])
def test_what_cannot_work_is_refused_with_the_way_out(fleet, path, advice):
    [refusal] = [finding for finding in parse(fleet).findings if finding.severity == "error"]
    assert refusal.path == path
    assert advice in str(refusal)


@pytest.mark.parametrize(
    ("fleet", "path", "advice"),
    [
        (oke(operators={"gpu": {"values": {"drivr": {}}}}), "operators.gpu.values.drivr", "`driver`"),
        (oke(operators={"gpu": {"values": {"gds": {"enable": True}}}}), "operators.gpu.values.gds.enable", "`enabled`"),
        (oke(operators={"nfd": {"values": {"workers": {}}}}), "operators.nfd.values.workers", "`worker`"),
        (rosa(operators={"gpu": {"values": {"nfd": {}}}}), "operators.gpu.values.nfd", "ClusterPolicy"),
        (
            oke(scheduler={**KUEUE, "values": {"enablePrometeus": True}}),
            "scheduler.values.enablePrometeus",
            "Prometheus",
        ),
        (oke(operators={"gpu": {"mode": "existing", "version": "v26.7.0"}}), "operators.gpu.version", "no effect"),
        (oke({"a": ROCE}, scheduler=RUNAI), "operators.rdma", "network-operator"),
    ],
)
def test_what_would_be_ignored_draws_a_warning(fleet, path, advice):
    parsed = parse(fleet)
    assert parsed.spec
    assert advice in str(next(finding for finding in parsed.findings if finding.path == path))


def test_values_that_only_templates_name_or_that_are_free_form_draw_no_warning():
    gpu = {"dcgmExporter": {"config": {"name": "x"}}, "operator": {"nodeSelector": {"a": "b"}, "version": "v1"}}
    nfd = {"worker": {"config": {"core": {"sleepInterval": "5s"}}}}
    findings = parse(oke(operators={"gpu": {"values": gpu}, "nfd": {"values": nfd}})).findings
    assert [finding for finding in findings if finding.path.startswith("operators")] == []


def test_a_spec_survives_being_written_out_and_read_again():
    teams = {"a": {"gpus": {"serve": "1"}, "borrow": True}, "b": 2}
    spec = parse(oke(scheduler="kueue", teams=teams, operators={"gpu": {"values": {"gds": None}}})).require()
    assert FleetSpec.model_validate(spec.model_dump(by_alias=True, mode="json")) == spec


def pool_of(fleet):
    [plan] = plan_pools(parse(fleet).require())
    return plan


@pytest.mark.parametrize(
    ("sharing", "strategy", "resource", "per_node"),
    [
        ({}, "mixed", "nvidia.com/gpu", 8),
        ({"timeSlices": 1}, "mixed", "nvidia.com/gpu", 8),
        ({"timeSlices": 3}, "mixed", "nvidia.com/gpu", 24),
        ({"mig": "1G.5GB"}, "mixed", "nvidia.com/mig-1g.5gb", 56),
        ({"mig": "3g.20gb"}, "single", "nvidia.com/gpu", 16),
        ({"mig": "2g.10gb", "timeSlices": 2}, "mixed", "nvidia.com/mig-2g.10gb", 48),
    ],
)
def test_sharing_decides_what_a_node_advertises(sharing, strategy, resource, per_node):
    plan = pool_of(rosa({"a": {**P4D, **sharing}}, operators={"migStrategy": strategy}))
    assert (plan.resource, plan.per_node) == (resource, per_node)


def selects(selector, plan):
    return selector.items() <= plan.labels.items()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rosa({"a": G5}), rosa({"a": {**G5, "name": "b", "diskGb": 400}})),
        (rosa({"a": {**G5, "name": "b"}}), rosa({"a": {**G5, "type": "g6.xlarge"}})),
        (oke({"a": A10}), oke({"a": H100})),
    ],
)
def test_a_replaced_pools_nodes_cannot_prove_its_successor_but_its_pods_can_move_there(old, new):
    assert not selects(pool_of(new).selector, pool_of(old))
    assert selects(pool_of(old).pod_selector, pool_of(new))


def test_a_new_key_or_display_name_changes_nothing_that_nodes_carry():
    before, after = pool_of(rosa({"a": G5})), pool_of(rosa({"b": {**G5, "renamedFrom": "a"}}))
    assert (after.name, after.labels) == (before.name, before.labels)
    assert pool_of(oke({"a": {**A10, "name": "shown"}})).labels == pool_of(oke({"a": A10})).labels


def test_two_ephemeral_copies_select_only_their_own_nodes():
    one, two = (pool_of(ephemeral(oke(), run)) for run in ("one", "two"))
    assert not selects(one.selector, two)
    assert not selects(one.pod_selector, two)
