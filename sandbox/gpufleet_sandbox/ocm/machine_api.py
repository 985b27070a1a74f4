"""On a classic cluster, OCM says nothing of a failed launch: only the cluster's own Machine objects do."""

from contextlib import suppress
from functools import cached_property

from gpufleet.kube.api import CRD, NAMESPACE, Kind, KubeApi, KubeError
from gpufleet.kube.cluster import Locator
from gpufleet_sandbox.ocm.cluster import RosaCluster
from gpufleet_sandbox.ocm.pools import Pools
from gpufleet_sandbox.ocm.rules import zones_of

_GROUP = "machine.openshift.io"
_MACHINE = Kind(f"{_GROUP}/v1beta1", "Machine", "machines")
_NAMESPACE = "openshift-machine-api"


class MachineApi:
    def __init__(self, cluster: RosaCluster, pools: Pools) -> None:
        self._cluster = cluster
        self._pools = pools
        self._shown: dict[str, str] = {}

    def publish(self) -> None:
        failing = {
            f"{self._cluster.infra_id}-{pool.name}-{zones_of(pool.body)[0]}": pool.refusal.message
            for pool in self._pools.listed()
            if pool.refusal
        }
        # A new kind takes a moment to be served, and the next round tries again.
        with suppress(KubeError):
            for machine_set, _ in self._shown.items() - failing.items():
                self._api.delete(_MACHINE, f"{machine_set}-failed", _NAMESPACE)
                del self._shown[machine_set]
            for machine_set, message in failing.items() - self._shown.items():
                labels = {f"{_GROUP}/cluster-api-machineset": machine_set}
                metadata = {"name": f"{machine_set}-failed", "namespace": _NAMESPACE, "labels": labels}
                status = {"phase": "Failed", "errorMessage": f"error launching instance: {message}"}
                self._api.delete(_MACHINE, f"{machine_set}-failed", _NAMESPACE)
                self._api.create(_MACHINE, {"metadata": metadata, "status": status})
                self._shown[machine_set] = message

    @cached_property
    def _api(self) -> KubeApi:
        api = KubeApi(Locator(kubeconfig=self._cluster.context.kubeconfig.read_text()))
        anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        definition = {
            "group": _GROUP,
            "scope": "Namespaced",
            "names": {"kind": _MACHINE.kind, "plural": _MACHINE.plural},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": anything}],
        }
        for kind, name, rest in ((NAMESPACE, _NAMESPACE, {}), (CRD, f"machines.{_GROUP}", {"spec": definition})):
            if api.get(kind, name) is None:
                api.create(kind, {"metadata": {"name": name}, **rest})
        return api
