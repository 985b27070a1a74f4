import re

import pulumi
import pytest

from gpufleet.pools import plan_pool
from gpufleet.rosa.standalone import checked_facts
from gpufleet.spec.pool import PoolSpec
from tests.conftest import ROOT
from tests.rosa.support import fleet, pool
from tests.support.planning import only, plan_program


def test_the_documented_program_needs_no_fleet_and_no_cluster_login(cloud):
    cloud()
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "rosa.md").read_text(), re.S)[1]
    resources = plan_program(lambda: exec(source, {}))
    assert [resource.type.rpartition(":")[2] for resource in resources] == ["RosaMachinePool", "RosaGpuPool"]
    assert only(resources, "RosaMachinePool").inputs["minSize"] == 2


@pytest.mark.parametrize(
    ("keys", "said"),
    [({"type": "VM.GPU.A10.1"}, "GPU types for AWS"), ({"spot": True, "reservation": "cr-1"}, "Spot machines cannot")],
)
def test_alone_it_refuses_what_a_stack_file_would(keys, said):
    with pytest.raises(pulumi.RunError, match=said):
        plan_program(lambda: checked_facts("research", [plan_pool("gpu", PoolSpec.model_validate(pool(**keys)))]))


def test_a_pool_in_a_reservation_is_protected_unless_the_stack_says_not(cloud):
    rosa = cloud(fleet({"gpu": pool(reservation="cr-1")}))
    assert only(rosa.resources(), "RosaMachinePool").options.protect
    unprotected = rosa.resources(fleet({"gpu": pool(reservation="cr-1", protect=False)}))
    assert not only(unprotected, "RosaMachinePool").options.protect
