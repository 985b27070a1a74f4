import pytest

from gpufleet.findings import Refusal, error
from gpufleet.spec.parse import parse
from gpufleet.stack import Stack
from gpufleet.target import target_of
from gpufleet_cli.lifecycle.recovery import plan_recovery
from gpufleet_cli.lifecycle.state import State
from tests.runtime.stories import SLOW, pending, while_running
from tests.support.rehearsal import example

NETWORK = "oci:Core/clusterNetwork:ClusterNetwork"


def network(key, **more):
    return {
        "urn": f"urn::{key}",
        "type": NETWORK,
        "inputs": {"displayName": key, "freeformTags": {"pool": key}},
        **more,
    }


def live(key):
    return {"": key, "pool": key, "other": "tag"}


@pytest.fixture
def recover(monkeypatch):
    spec = parse(example("oke")).require()

    def run(resources, creating, listing):
        monkeypatch.setattr(target_of(spec), "tagged_ids", lambda *_: listing())
        operations = [{"type": "creating", "resource": record} for record in creating]
        state = State({"deployment": {"resources": resources, "pending_operations": operations}})
        return plan_recovery(state, spec, Stack("p", "s"))

    return run


def test_each_pending_create_gets_its_own_resource_or_none(recover):
    tagged = {"id-b": live("b"), "id-a": live("a"), "id-known": live("known")}

    done = recover([network("known", id="id-known")], [network("a"), network("never"), network("b")], lambda: tagged)

    assert {one["urn"]: one["id"] for one in done.state.resources} == {
        f"urn::{k}": f"id-{k}" for k in ("known", "a", "b")
    }
    assert (done.never_made, done.doubtful, done.state.pending) == ([network("never")], ["urn::a", "urn::b"], [])


@pytest.mark.parametrize(
    ("old", "records"),
    [
        ({}, [("new", None), ("old", True), ("user", None)]),
        ({"pendingReplacement": True}, [("new", None), ("user", None)]),
    ],
)
def test_a_half_made_replacement_takes_the_old_ones_place(recover, old, records):
    resources = [network("a", id="old", **old), network("user", id="user", dependencies=["urn::a"])]

    done = recover(resources, [network("a")], lambda: {"old": live("a"), "new": live("a")})

    assert [(one["id"], one.get("delete")) for one in done.state.resources] == records


def test_a_cloud_that_does_not_answer_is_not_taken_for_an_empty_one(recover):
    def refuse():
        raise Refusal(error("oci-login", "oci", "OCI did not accept the login.", "Log in."))

    unread, unlisted = (recover([], [network("a")], listing) for listing in (refuse, lambda: None))

    assert unread.unread and not unread.never_made
    assert unlisted.unlisted and "Not checked" in unlisted.notes()[0]


@pytest.mark.e2e
@pytest.mark.extended
def test_up_converges_after_a_kill_inside_a_cluster_network_and_a_release(rehearse):
    rehearsal = rehearse("oke", SLOW)

    def half_made():
        releases = rehearsal.run("helm", "list", "--all-namespaces", "--pending", "--short").stdout
        return NETWORK in pending(rehearsal, "sandbox") and rehearsal.context.machines.running() and releases

    with rehearsal.start("pulumi", "up", "--yes", "--skip-preview", "--non-interactive") as run:
        while_running(run, half_made, "a network and a release")
    machines = {machine.id for machine in rehearsal.context.machines.running()}
    rehearsal.change_world(None)

    locked = rehearsal.run("gpufleet", "recover")
    assert locked.status == 1 and "pulumi cancel" in locked.stderr and pending(rehearsal, "sandbox"), locked.text
    assert rehearsal.run("pulumi", "cancel", "--yes").status == 0
    recovered = rehearsal.run("gpufleet", "recover")
    assert recovered.status == 0, recovered.text

    assert [op for op, token, _ in rehearsal.up().changes if token == NETWORK] == []
    assert machines <= {machine.id for machine in rehearsal.context.machines.running()}
    assert len(rehearsal.context.machines.running()) == 3
    assert rehearsal.preview().changes == []
    rehearsal.destroy(unprotect=True)
    assert rehearsal.leftovers() == []
