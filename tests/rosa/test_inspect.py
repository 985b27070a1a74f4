"""The cloud's side of a diagnosis. Quota and capacity need opposite advice, so each must exclude the other."""

import pytest

from gpufleet.rosa.target import TARGET
from tests.rosa.support import CLASSIC, G, fleet, pool

both = pytest.mark.parametrize("world", [{}, CLASSIC], ids=["hcp", "classic"])


def causes(found):
    """With no cluster API here, whether nodes are stale cannot be read."""
    return [(cause.rule, cause.severity) for cause in found.causes if cause.rule != "stale-nodes"]


@both
def test_a_pool_that_is_missing_and_then_full(cloud, world):
    rosa = cloud(fleet({"gpu": pool(size=2), "gpu-big": pool()}), world)
    assert [found.exists for found in rosa.inspect()] == [False, False]
    rosa.create_all()
    found, _ = rosa.inspect()
    assert (found.wanted, found.running, found.billed, causes(found)) == (2, 2, "2 × g5.xlarge", [])
    assert set(found.instances) == {machine.id for machine in rosa.ocm.pools.find("gpu").machines}
    assert [(tagged.name, tagged.size) for tagged in TARGET.tagged_pools(rosa.context.spec)] == [
        ("gpu-big", 1),
        ("gpu", 2),
    ]


@both
def test_an_exhausted_quota_is_hopeless_and_gives_the_command(cloud, world):
    rosa = cloud(fleet({"gpu": pool(size=2)}, quota="skip"), world | {"ec2": {"quotas": {G: 4}}})
    rosa.create()
    [found] = rosa.inspect()
    assert causes(found) == [("quota-exhausted", "error")] and found.hopeless and found.running == 1
    assert "--desired-value 8" in found.causes[0].fix


def test_no_capacity_may_pass(cloud):
    rosa = cloud(world={"faults": ["no-capacity"]})
    rosa.create()
    [found] = rosa.inspect()
    assert causes(found) == [("no-capacity", "error")] and not found.hopeless
    rosa.change_world({})
    rosa.ocm.pools.reconcile()
    assert causes(rosa.inspect()[0]) == []


def test_with_no_word_from_ec2_the_cause_is_unchecked(cloud):
    rosa = cloud(world=CLASSIC | {"faults": ["no-capacity"]})
    rosa.create()
    [found] = rosa.inspect()
    assert causes(found) == [("no-capacity", "unchecked")] and "The quota has room" in found.causes[0].message
    rosa.change_world(CLASSIC | {"faults": ["no-capacity"], "ec2": {"denied": "ec2:*"}})
    [found] = rosa.inspect()
    assert found.running is None and "not authorized" in found.causes[0].message


def test_on_hcp_the_quota_alone_tells_why_an_autoscaler_is_stuck(cloud):
    rosa = cloud(fleet({"gpu": pool(size={"min": 1, "max": 3})}))
    rosa.create()
    rosa.change_world({"faults": ["no-capacity"]})
    rosa.ocm.pools.find("gpu").autoscaled_to = 3
    for world, cause in (
        ({"ec2": {"quotas": {G: 4}}}, "quota-exhausted"),
        ({"faults": ["no-capacity"]}, "no-capacity"),
        ({"faults": ["no-capacity"], "ec2": {"denied": "servicequotas:*"}}, "pool-failed"),
    ):
        rosa.change_world(world)
        rosa.ocm.pools.reconcile()
        [found] = rosa.inspect()
        assert causes(found) == [(cause, "warning")] and not found.hopeless
