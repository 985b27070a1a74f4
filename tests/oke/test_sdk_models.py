"""We read OCI's replies as plain JSON, so a field that only the simulator sends would go unnoticed."""

import pytest

from tests.oke.deploying import A10, H100, edited, with_pools
from tests.support.rehearsal import example


@pytest.fixture
def through_models(monkeypatch):
    """From the call on, a reply keeps only what the SDK's model of it declares."""
    from oci.base_client import BaseClient

    parse = BaseClient.deserialize_response_data

    def declared(client, *arguments):
        client.skip_deserialization = False
        return client.sanitize_for_serialization(parse(client, *arguments))

    return lambda: monkeypatch.setattr(BaseClient, "deserialize_response_data", declared)


def test_findings_rest_only_on_fields_that_the_sdk_declares(cloud, through_models):
    pools = {**example("oke-routes")["pools"], "network": {**H100, "zone": "AD-3"}, "serve": A10}
    fleet = with_pools(**pools)
    hosts = {H100["type"]: 2, A10["type"]: 2}
    oke = cloud(fleet, {"oci": {"hosts": hosts, "oracleLinuxPool": A10["type"]}, "faults": ["gpu-monitoring"]}).up()
    with pytest.raises(Exception, match="Out of host capacity"):
        oke.up(edited(edited(fleet, "pools.network.size", 3), "pools.serve.size", 2))
    oke.rehearsal.configure(edited(fleet, "pools.tune.diskGb", 512))

    def seen():
        causes = [cause for pool in oke.inspect().values() for cause in pool.causes]
        return oke.findings(), causes

    plain = seen()
    through_models()
    assert seen() == plain
    assert {f.rule for found in plain for f in found} >= {
        "oracle-linux-pool",
        "stale-nodes",
        "no-capacity",
        "gpu-monitoring",
    }


def test_so_does_what_a_new_cluster_is_built_from(cloud, through_models):
    oke = cloud("oke-new")
    plain = oke.facts()
    through_models()
    assert oke.facts() == plain
