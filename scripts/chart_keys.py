"""Writes the catalog's `chart_keys.json`: the names of the keys that the pinned charts and custom resources know.

Usage: chart_keys.py UPSTREAM, a folder with `charts/<chart>/{values.yaml,crds/}` and `openshift/crds/`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from gpufleet.catalog import versions

TARGET = Path(versions.__file__).with_name("chart_keys.json")
CRDS = {
    "ClusterPolicy": "charts/gpu-operator/crds/nvidia.com_clusterpolicies.yaml",
    "NodeFeatureDiscovery": "openshift/crds/nfd.openshift.io_nodefeaturediscoveries.yaml",
}
# Templates pass these on whole, so the keys of their defaults are only examples.
FREE_FORM = (
    "affinity annotations labels nodeSelector resources securityContext podSecurityContext containerSecurityContext "
    "updateStrategy startupProbe livenessProbe readinessProbe tlsConfig global "
    "node-feature-discovery sriov-network-operator maintenance-operator-chart"
)
# Keys that a chart's templates read and its values.yaml leaves out.
ONLY_IN_TEMPLATES = {
    "gpu-operator": (
        "nameOverride fullnameOverride ccManager.args ccManager.env dcgm.imagePullSecrets dcgmExporter.args "
        "dcgmExporter.config dcgmExporter.hpcJobMapping dcgmExporter.imagePullSecrets "
        "dcgmExporter.podLabelAllowlistRegex driver.args driver.licensingConfig.configMapName driver.livenessProbe "
        "driver.readinessProbe gfd.args hostPaths.kubeletRootDir kataManager.args kataManager.image "
        "kataManager.repository kataManager.version migManager.args nodeStatusExporter.args nodeStatusExporter.env "
        "nodeStatusExporter.version operator.defaultGPUMode operator.labels operator.metrics operator.version "
        "validator.cuda validator.driver validator.toolkit validator.version validator.vfioPCI validator.vgpuDevices "
        "validator.vgpuManager vfioManager.args vgpuDeviceManager.args vgpuDeviceManager.resources vgpuManager.args"
    ),
    "network-operator": "operator.tag operator.imagePullSecrets",
}


def load(path: Path) -> Any:
    return yaml.load(path.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def keys_of_values(values: Any) -> Any:
    if not isinstance(values, dict) or not values:
        return 0
    return {key: 0 if key in FREE_FORM.split() else keys_of_values(value) for key, value in values.items()}


def keys_of_schema(schema: dict[str, Any], depth: int = 3) -> Any:
    fields = schema.get("properties", {}) if depth else {}
    return {key: keys_of_schema(field, depth - 1) for key, field in fields.items()} or 0


def chart_keys(upstream: Path) -> dict[str, Any]:
    pinned, trees = versions.version_set(versions.NEWEST_SET), {}
    for chart in (pinned.nfd, pinned.gpu_operator, pinned.network_operator, pinned.kueue):
        tree = trees[f"{chart.name}@{chart.version}"] = keys_of_values(
            load(upstream / "charts" / chart.name / "values.yaml")
        )
        for path in ONLY_IN_TEMPLATES.get(chart.name, "").split():
            *parents, last = path.split(".")
            place = tree
            for parent in parents:
                place = place[parent]
            place[last] = 0
    for kind, path in CRDS.items():
        stored = next(version for version in load(upstream / path)["spec"]["versions"] if version["storage"])
        trees[kind] = keys_of_schema(stored["schema"]["openAPIV3Schema"]["properties"]["spec"])
    return trees


if __name__ == "__main__":
    # Older version sets keep the keys of their own charts.
    kept = json.loads(TARGET.read_text(encoding="utf-8")) if TARGET.exists() else {}
    lines = [f"{json.dumps(name)}: {json.dumps(tree)}" for name, tree in (kept | chart_keys(Path(sys.argv[1]))).items()]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
