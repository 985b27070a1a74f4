"""What the cluster holds before the program first runs: the platform's own parts, and what others installed."""

import base64
import gzip
import json
import time
from collections.abc import Callable

from gpufleet.catalog.machines import machine_types
from gpufleet.catalog.versions import NEWEST_SET, VERSION_SETS
from gpufleet.kube.api import CLUSTER_POLICY, CRD, DAEMON_SET, NAMESPACE, SECRET, SUBSCRIPTION, Kind, Object
from gpufleet.processes.child import capture
from gpufleet_sandbox.cluster import crds, olm
from gpufleet_sandbox.cluster.kinds import FEATURE_DISCOVERY, INGRESS_CLASS, OPERATOR_GROUP
from gpufleet_sandbox.cluster.objects import GPU_TOLERATION, container, daemon_set, make
from gpufleet_sandbox.cluster.state import State
from gpufleet_sandbox.cluster.world import Release
from gpufleet_sandbox.machines import Machine
from gpufleet_sandbox.tools import SandboxError

_VENDOR_ONLY = {"sources": {"pci": {"deviceClassWhitelist": ["02", "03"], "deviceLabelFields": ["vendor"]}}}
_WAIT_SECONDS = 120


def workers(state: State) -> list[Machine]:
    """The CPU nodes, which have been up for days."""
    oke = state.context.spec.oke
    count = state.world.workers if state.world.workers is not None else 0 if oke and oke.create else 2
    cloud, type_, system = (
        ("aws", "m5.4xlarge", "rhcos") if state.openshift else ("oci", "VM.Standard.E5.Flex", "oracle-linux-8")
    )
    labels = {"node-role.kubernetes.io/worker": ""} if state.openshift else {}
    names = (f"worker-{number}" for number in range(1, count + 1))
    return [Machine(name, cloud, type_, name, f"{cloud}:///{name}", system, labels, launched_at=-1e9) for name in names]


def found_platform(state: State) -> None:
    if state.openshift:
        _define(state, [*crds.definitions("olm"), *crds.definitions("kube-prometheus-stack")])
        _apply(state, NAMESPACE, make(NAMESPACE, olm.MARKETPLACE))
    else:
        _apply(state, DAEMON_SET, _oracle_plugin())
    if "ingress" in state.world.installed:
        _apply(state, INGRESS_CLASS, make(INGRESS_CLASS, "nginx", spec={"controller": "k8s.io/ingress-nginx"}))
    if state.context.has_fault("stale-crd"):
        _define(state, [crds.stale_policy_definition()])


def install_others(state: State, repository: str) -> None:
    """Needs the controllers running."""
    installed, releases = state.world.installed, list(state.world.releases)
    if state.openshift:
        if "nfd" in installed:
            instance = {
                "operand": {"image": "ose-node-feature-discovery:v4"},
                "workerConfig": {"configData": json.dumps(_VENDOR_ONLY)},
            }
            _subscribe(state, olm.NFD.name, olm.NFD.source, "openshift-nfd")
            _apply(state, FEATURE_DISCOVERY, make(FEATURE_DISCOVERY, "nfd-instance", "openshift-nfd", spec=instance))
        if "gpu-operator" in installed:
            policy: Object = {section: {} for section in crds.POLICY_SECTIONS}
            _subscribe(state, olm.GPU_OPERATOR.name, olm.GPU_OPERATOR.source, "nvidia-gpu-operator")
            _apply(state, CLUSTER_POLICY, make(CLUSTER_POLICY, "gpu-cluster-policy", spec=policy))
    else:
        if "nfd" in installed:
            values = {"worker": {"config": _VENDOR_ONLY, "tolerations": [GPU_TOLERATION]}}
            releases.append(Release(chart="node-feature-discovery", name="nfd", values=values))
        if "gpu-operator" in installed:
            releases.append(
                Release(
                    chart="gpu-operator", name="nvidia", namespace="gpu-operator", values={"nfd": {"enabled": False}}
                )
            )
        if "prometheus" in installed:
            releases.append(Release(chart="kube-prometheus-stack", name="monitoring"))
    for release in releases:
        _install(state, release, repository)


def run_second_plugin(state: State) -> None:
    name = "nvidia-device-plugin-daemonset"
    if state.context.has_fault("second-device-plugin"):
        plugin = container("nvidia-device-plugin-ctr", "nvcr.io/nvidia/k8s-device-plugin:v0.17.1")
        state.store.apply(
            DAEMON_SET, daemon_set(name, "kube-system", containers=[plugin], tolerations=[GPU_TOLERATION])
        )


def _oracle_plugin() -> Object:
    shapes = [each.name for each in machine_types().values() if (each.cloud, each.vendor) == ("oci", "nvidia")]
    rules = [
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": shapes},
        {"key": "oci.oraclecloud.com/disable-gpu-device-plugin", "operator": "NotIn", "values": ["true"]},
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": rules}]}}
    plugin = container("nvidia-gpu-device-plugin", "iad.ocir.io/oke-public/nvidia-gpu-device-plugin:latest")
    return daemon_set(
        plugin["name"],
        "kube-system",
        containers=[plugin],
        affinity={"nodeAffinity": required},
        tolerations=[GPU_TOLERATION],
    )


def _subscribe(state: State, package: str, source: str, namespace: str) -> None:
    spec = {"name": package, "channel": "stable", "source": source, "sourceNamespace": olm.MARKETPLACE}
    _apply(state, NAMESPACE, make(NAMESPACE, namespace))
    _apply(state, OPERATOR_GROUP, make(OPERATOR_GROUP, namespace, namespace, spec={"targetNamespaces": [namespace]}))
    _apply(state, SUBSCRIPTION, make(SUBSCRIPTION, package, namespace, spec=spec))


def _install(state: State, release: Release, repository: str) -> None:
    name = release.name or release.chart
    namespace = release.namespace or name
    pinned = {getattr(each, "name", ""): each for each in vars(VERSION_SETS[NEWEST_SET]).values()}
    version = pinned[release.chart].version if release.chart in pinned else "*"
    flags = [f"--repo={repository}", f"--version={version}", f"--namespace={namespace}", "--create-namespace"]
    argv = ["helm", "install", name, release.chart, *flags, "--values=-", f"--kubeconfig={state.context.kubeconfig}"]
    result = capture(argv, text=json.dumps(release.values, default=str))
    if result.returncode:
        raise SandboxError(f"The world's release {name} could not be installed: {result.stderr.strip()}")
    if release.status != "deployed":
        secret = _await(lambda: state.store.get(SECRET, f"sh.helm.release.v1.{name}.v1", namespace), name)
        record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
        record["info"]["status"] = release.status
        packed = base64.b64encode(gzip.compress(json.dumps(record).encode())).decode()
        state.store.patch(
            SECRET, secret, {"metadata": {"labels": {"status": release.status}}, "stringData": {"release": packed}}
        )


def _define(state: State, definitions: list[Object]) -> None:
    for definition in definitions:
        _apply(state, CRD, definition)


def _apply(state: State, kind: Kind, body: Object) -> None:
    _await(lambda: state.store.apply(kind, body), kind.kind)


def _await(attempt: Callable[[], Object | None], what: str) -> Object:
    deadline = time.monotonic() + _WAIT_SECONDS
    while (found := attempt()) is None:
        if time.monotonic() > deadline:
            raise SandboxError(f"The world's {what} could not be made. Do its faults keep it from being installed?")
        time.sleep(0.05)
    return found
