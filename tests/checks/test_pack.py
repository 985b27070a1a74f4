"""The pack under the real engine, on a program that uses none of our components."""

import json
import subprocess
import sys

import pytest

from gpufleet_policies.folder import pack_files
from tests.checks.commands import ROOT, write_json
from tests.support.verdicts import crossguard_verdicts

# The field report's three mistakes: no pod metadata, GPU monitoring on, and (by the policy config) Oracle Linux.
# The user data, and with it the taint, is not known until the subnet exists.
HAND_WRITTEN = """
import pulumi_oci as oci

compartment = "ocid1.compartment.oc1..example"
vcn = oci.core.Vcn("vcn", compartment_id=compartment, cidr_blocks=["10.0.0.0/16"])
subnet = oci.core.Subnet("workers", compartment_id=compartment, vcn_id=vcn.id, cidr_block="10.0.0.0/20")
plugins = ("Compute HPC RDMA Authentication", "Compute HPC RDMA Auto-Configuration", "Compute RDMA GPU Monitoring")
nodes = oci.core.InstanceConfiguration(
    "nodes",
    compartment_id=compartment,
    instance_details={
        "instance_type": "compute",
        "launch_details": {
            "shape": "BM.GPU.H100.8",
            "source_details": {"source_type": "image", "image_id": "ocid1.image.oc1.iad.gpu"},
            "create_vnic_details": {"subnet_id": subnet.id, "assign_public_ip": False},
            "agent_config": {"plugins_configs": [{"name": name, "desired_state": "ENABLED"} for name in plugins]},
            "metadata": {"apiserver_host": "10.0.0.2", "user_data": subnet.id},
        },
    },
)
oci.core.ClusterNetwork(
    "network",
    compartment_id=compartment,
    instance_pools=[{"instance_configuration_id": nodes.id, "size": 2}],
    placement_configuration={"availability_domain": "Uocm:US-ASHBURN-AD-1", "primary_subnet_id": subnet.id},
)
"""
CONFIG = {
    "facts": {"cni": "OCI_VCN_IP_NATIVE", "images": {"ocid1.image.oc1.iad.gpu": "Oracle Linux 8"}},
    "budget": {"enforcementLevel": "advisory", "maxUsdPerHour": 100},
    "owner-tag": "disabled",
    "exemptions": {
        "allow": [
            {"rule": "imds-v2", "resource": "nodes", "reason": "An old agent needs it."},
            {"rule": "public-ip", "resource": "nodes", "reason": "It had one once."},
        ]
    },
}


@pytest.mark.e2e
def test_the_engine_blocks_the_field_reports_mistakes_and_shows_what_is_unknown(rehearse, tmp_path):
    rehearsal = rehearse("oke")
    rehearsal.program(HAND_WRITTEN)
    config = write_json(tmp_path / "policy.json", CONFIG)
    done = rehearsal.run("pulumi", "up", "--yes", "--policy-pack=policies", f"--policy-pack-config={config}")
    found = {(rule, severity) for rule, severity, _ in crossguard_verdicts(done.text)}
    assert done.status != 0
    assert {rule for rule, severity in found if severity == "error"} == {
        *("native-pod-networking", "gpu-monitoring", "ubuntu-nodes")
    }, done.text
    assert {rule for rule, severity in found if severity == "warning"} == {"budget", "stale-exemption"}
    # Case 12: the first of those errors was decided beside an unknown, and the rules that need it say so.
    assert {("gpu-taint", "unchecked"), ("user-data-credential", "unchecked")} <= found
    assert "can't run policy" not in done.text
    assert rehearsal.resources() == rehearsal.leftovers() == []


def test_the_checkouts_pack_is_the_one_that_init_writes():
    for name, text in pack_files("../.venv").items():
        assert (ROOT / "policies" / name).read_text() == text.replace(json.dumps("../.venv"), "../.venv")


def test_the_rule_reference_is_current():
    page = subprocess.run([sys.executable, ROOT / "scripts" / "rule_reference.py"], capture_output=True, text=True)
    assert page.stdout == (ROOT / "docs" / "rules.md").read_text(), f"Run `make docs`. {page.stderr}"
