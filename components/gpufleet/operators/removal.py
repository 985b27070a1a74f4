"""Uninstalling, from what the cluster itself records: it also finds what a killed update never put in state."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gpufleet.health.objects import carries, dig, labels_of, name_of
from gpufleet.health.waiting import say
from gpufleet.kube.api import CSV, NAMESPACE, NODE, SECRET, SUBSCRIPTION, Kind, KubeApi, KubeError, Object
from gpufleet.operators import ledger
from gpufleet.operators.helm import Ref, delete_and_wait, uninstall_release
from gpufleet.operators.parts import (
    CLUSTER_QUEUE,
    LOCAL_QUEUE,
    OPERATOR_GROUP,
    RESOURCE_FLAVOR,
    STACK_LABEL,
    TEAM_LABEL,
    Part,
)
from gpufleet.operators.tenancy import Tenancy, dependants


def move_out(api: KubeApi, tenancy: Tenancy) -> None:
    """Removes what the stack installed, unless someone else needs it. Safe to repeat."""
    if "kueue" in (*tenancy.installs, *tenancy.uses):
        _remove_teams(api, tenancy.digest)
    if not (tenancy.installs or tenancy.expires):
        return
    try:
        _settle(api, tenancy, tenancy.name)
    except KubeError as failure:
        if failure.status == 403 and not tenancy.installs:
            return  # nor could it register
        raise
    if tenancy.expires:
        for name, entry in ledger.read(api).items():
            if entry.ended and name != tenancy.name and set(entry.installs) & set(tenancy.uses):
                _settle(api, tenancy, name)
    ledger.tidy(api)


def _settle(api: KubeApi, tenancy: Tenancy, name: str) -> None:
    needed_by: list[str] = []

    def decide(entries: ledger.Entries) -> ledger.Entries:
        if (entry := entries.pop(name, None)) and entry.installs:
            needed_by[:] = [] if entry.removing else _needed_by(api, tenancy, entry, entries)
            if not needed_by:
                entries[name] = replace(entry, removing=True, written=ledger.now())
            elif entry.expires:
                entries[name] = replace(entry, ended=True)
        return entries

    before = ledger.read(api).get(name)
    entry = ledger.amend(api, decide).get(name)
    if entry and entry.removing:
        remove_parts(api, tenancy.parts(entry.installs), entry.digest)
        ledger.amend(api, lambda entries: {key: kept for key, kept in entries.items() if key != name})
    elif before and needed_by:
        titles = " and ".join(part.title for part in tenancy.parts(before.installs))
        say(f"Left {titles} installed, for {' and '.join(needed_by)}.")


def _needed_by(api: KubeApi, tenancy: Tenancy, entry: ledger.Entry, others: ledger.Entries) -> list[str]:
    nodes = api.list(NODE) if tenancy.adopted_pools else []
    outlives = any(carries(node, selector) for node in nodes for selector in tenancy.adopted_pools)
    return [
        *dependants(api, tenancy, entry.installs, others, entry.digest),
        *(["the adopted pools"] if outlives else []),
    ]


def remove_parts(api: KubeApi, parts: Sequence[Part], digest: str) -> None:
    """Last in, first out: NFD's labels hold the GPU operator's pods in place. CRDs stay, as with Helm and OLM."""
    ours = {STACK_LABEL: digest}
    for part in reversed(parts):
        say(f"Uninstalling {part.title}")
        for kind in part.kinds:
            delete_and_wait(api, _labelled(api, kind, ours, part.namespace))
        if part.package:
            _unsubscribe(api, part, part.package)
        else:
            uninstall_release(api, part.namespace, part.release)
        delete_and_wait(api, _labelled(api, SECRET, ours, part.namespace))  # the chart's hooks may have needed them
    for part in parts:
        if part.package:
            uninstall_release(api, part.release_namespace, part.release)
    names = sorted({name for part in parts for name in (part.namespace, part.release_namespace)})
    namespaces = filter(None, (api.get(NAMESPACE, name) for name in names))
    # An operator that the stack handed over with `mode: existing` may still live in the release's namespace.
    vacant = [
        name_of(found) for found in namespaces if carries(found, ours) and not api.list(SUBSCRIPTION, name_of(found))
    ]
    delete_and_wait(api, [Ref(NAMESPACE, name) for name in vacant])


def _unsubscribe(api: KubeApi, part: Part, package: str) -> None:
    """OLM leaves the CSV when its Subscription goes, and a leftover CSV keeps the next Subscription from resolving."""
    delete_and_wait(api, [Ref(SUBSCRIPTION, package, part.namespace)])
    versions = [csv for csv in api.list(CSV, part.namespace) if is_csv_of(csv, package)]
    delete_and_wait(api, [Ref(CSV, name_of(csv), part.namespace) for csv in versions])
    delete_and_wait(api, [Ref(OPERATOR_GROUP, package, part.namespace)])


def is_csv_of(csv: Object, package: str) -> bool:
    return name_of(csv).startswith(f"{package}.") and "olm.copiedFrom" not in labels_of(csv)


def _remove_teams(api: KubeApi, digest: str) -> None:
    """Namespaces first, which ends their jobs: Kueue holds a queue that has any."""
    ours = {STACK_LABEL: digest}
    delete_and_wait(api, _labelled(api, NAMESPACE, {**ours, TEAM_LABEL: None}))
    for kind in (LOCAL_QUEUE, CLUSTER_QUEUE, RESOURCE_FLAVOR):
        delete_and_wait(api, _labelled(api, kind, ours))


def _labelled(
    api: KubeApi, kind: Kind, labels: Mapping[str, str | None], namespace: str | None = None
) -> Iterable[Ref]:
    found = api.list(kind, namespace, labels=labels)
    return [Ref(kind, name_of(item), dig(item, "metadata", "namespace")) for item in found]
