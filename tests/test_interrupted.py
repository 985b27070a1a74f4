from gpufleet.interrupted import check_interrupted, pending_creates


def pending(operation, token):
    return {"type": operation, "resource": {"urn": f"urn:pulumi:s::p::{token}::train", "type": token}}


def test_an_unfinished_create_in_the_cloud_stops_the_next_run():
    [finding] = pending_creates({"pending_operations": [pending("creating", "oci:Core/clusterNetwork:ClusterNetwork")]})
    assert finding.severity == "error"
    assert "train (oci:Core/clusterNetwork:ClusterNetwork)" in finding.message
    assert "gpufleet recover" in finding.fix


def test_what_is_safe_to_repeat_stops_nothing():
    operations = [
        pending("deleting", "aws:ec2/instance:Instance"),
        pending("creating", "pulumi-python:dynamic:Resource"),
    ]
    assert pending_creates({"pending_operations": operations}) == []


def test_without_the_cli_it_is_not_checked(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [finding.severity for finding in check_interrupted("prod")] == ["unchecked"]
