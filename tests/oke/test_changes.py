"""What edits do to a deployed pool."""

import pytest

from tests.oke.deploying import A10, H100, edited, only, with_pools
from tests.support.rehearsal import example


def ids(oke, key):
    return [machine.id for machine in oke.machines(key)]


def test_a_new_ubuntu_release_reaches_a_deployed_pool_only_with_a_new_os(cloud):
    oke = cloud().up()
    first = oke.facts().pools["train"].image.id
    oke.rehearsal.change_world({"oci": {"newerUbuntuBuilds": 5}})
    assert oke.facts().pools["train"].image.id != first
    assert oke.up().steps == []

    oke.up(edited(example("oke"), "pools.train.size", 3))
    assert oke.steps == [("update", "gpufleet-train-network")]
    assert {oke.oci.tenancy.get(id)["imageId"] for id in ids(oke, "train")} == {first}

    oke.up(with_pools(serve={**A10, "os": "ubuntu-24.04"}))
    assert "24-04" in oke.state["gpufleet-serve-node-pool"].inputs["nodeSourceDetails"]["imageId"]


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("diskGb", 512, "diskGb 256, not 512"),
        ("labels", {"team": "ml"}, "labels"),
        ("taints", ["team=ml:NoSchedule"], "taints"),
        ("os", "ubuntu-24.04", "os ubuntu-22.04, not ubuntu-24.04"),
    ],
)
def test_a_launch_change_keeps_the_nodes_and_names_them(cloud, key, value, said):
    oke = cloud().up()
    before = ids(oke, "train") + ids(oke, "serve")
    fleet = edited(edited(example("oke"), f"pools.train.{key}", value), f"pools.serve.{key}", value)

    train, serve = oke.findings(fleet)
    assert {train.rule, serve.rule} == {"stale-nodes"} and said in train.message
    assert all(id in train.message + serve.message for id in before)
    assert "instance-pool-instance detach" in train.fix and "bare metal may not come back" in train.fix
    assert "node-pool delete-node" in serve.fix
    oke.up()
    assert ids(oke, "train") + ids(oke, "serve") == before
    assert [cause.rule for cause in oke.inspect()["train"].causes] == ["stale-nodes"]


def test_rolling_as_advised_ends_the_warning(cloud):
    oke = cloud(with_pools(train=H100)).up().up(with_pools(train={**H100, "diskGb": 512}))
    pool = oke.facts().pools["train"].deployed.instance_pool
    for id in ids(oke, "train"):
        assert only(oke.findings(), "stale-nodes")
        request = {"instanceId": id, "isAutoTerminate": True, "isDecrementSize": False}
        oke.session.call("pools", "detach_instance_pool_instance", pool, request)
    assert oke.findings() == [] and len(ids(oke, "train")) == 2


@pytest.mark.parametrize(
    ("pool", "key", "value", "holder"),
    [
        (H100, "type", "BM.GPU.A100-v2.8", "network"),
        (H100, "zone", "AD-2", "network"),
        (A10, "type", "VM.GPU.A10.2", "node-pool"),
        (A10, "zone", "AD-2", "node-pool"),
        ({**A10, "managed": False}, "zone", "AD-2", "instances"),
    ],
)
def test_a_move_is_refused_while_protected_and_then_replaces_the_pool(cloud, pool, key, value, holder):
    oke = cloud(with_pools(gpus={**pool, "protect": True})).up()
    before = ids(oke, "gpus")
    refused = only(oke.findings(with_pools(gpus={**pool, key: value, "protect": True})), "pool-replaced")
    assert (refused.severity, refused.path) == ("error", f"pools.gpus.{key}")

    oke.up(with_pools(gpus={**pool, key: value, "protect": False}))
    assert ("replace", f"gpufleet-gpus-{holder}") in oke.steps
    assert len(ids(oke, "gpus")) == len(before) and not set(before) & set(ids(oke, "gpus"))
    assert oke.findings() == [] and oke.up().steps == []


def test_a_shrink_warns_that_unreserved_bare_metal_may_not_come_back(cloud):
    reserved = {**H100, "reservation": "ocid1.capacityreservation.oc1.iad.ours"}
    oke = cloud(with_pools(free=H100, held=reserved)).up()
    free, held = oke.findings(with_pools(free={**H100, "size": 1}, held={**reserved, "size": 1}))
    assert {free.rule, held.rule} == {"pool-shrinks"}
    assert "may not be there" in free.message and "may not be there" not in held.message


def test_a_pool_that_never_filled_shrinks_in_two_steps(cloud):
    oke = cloud(with_pools(train=H100), {"oci": {"hosts": {H100["type"]: 2}}}).up()
    oke.up(with_pools(train={**H100, "size": 4}))
    assert "size: 2" in only(oke.findings(with_pools(train={**H100, "size": 1})), "pool-shrinks").fix
    before = ids(oke, "train")
    assert ids(oke.up(with_pools(train=H100)), "train") == before


def test_the_autoscalers_choice_is_kept_through_other_edits(cloud):
    scaled = {**A10, "size": {"min": 1, "max": 4}}
    oke = cloud(with_pools(batch=scaled)).up()
    with oke.oci.tenancy.lock:
        oke.oci.tenancy.all("nodepool")[0]["nodeConfigDetails"]["size"] = 3
    oke.oci.retry()
    assert oke.up().steps == []

    oke.up(with_pools(batch={**scaled, "tags": {"team": "ml"}}))
    assert oke.steps == [("update", "gpufleet-batch-node-pool")] and len(ids(oke, "batch")) == 3
    oke.up(with_pools(batch={**scaled, "tags": {"team": "ml"}, "size": {"min": 0, "max": 2}}))
    assert len(ids(oke, "batch")) == 2


def test_a_former_key_must_stay_while_its_nodes_run(cloud):
    oke = cloud(with_pools(train=H100)).up()
    assert oke.findings(with_pools(big={**H100, "renamedFrom": "train"})) == []
    with oke.oci.tenancy.lock:
        oke.oci.tenancy.all("clusternetwork")[0]["freeformTags"]["gpufleet-pool"] = "big"
    assert only(oke.findings(with_pools(big=H100)), "pool-name").path == "pools.big.renamedFrom"
