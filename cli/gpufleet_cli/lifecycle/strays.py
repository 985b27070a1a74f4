"""Finds what a create that was cut short really made, and gives it the record that Pulumi never wrote."""

import base64
import gzip
import json
import pickle
import re
from collections.abc import Collection, Mapping
from typing import Any

from gpufleet.kube.api import SECRET, Kind, KubeApi, Object
from gpufleet.stack import POOL_TAG
from gpufleet_cli.lifecycle.state import Record, plain

RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
# A record with an error is updated by the next `up`, which so finishes what the create began.
UNFINISHED = "The run that was working on it was killed."


def cloud_stray(record: Record, tagged: Mapping[str, Mapping[str, str]], taken: Collection[str]) -> Record | None:
    """`tagged` gives each live resource's tags by id, and its name under the empty key."""
    inputs = plain(record.get("inputs") or {})
    tags, name = inputs.get("freeformTags") or inputs.get("tags") or {}, inputs.get("displayName") or inputs.get("name")
    if isinstance(tags, list):  # as an Auto Scaling group has them
        tags = {tag["key"]: tag["value"] for tag in tags}
    free = {id: live for id, live in tagged.items() if id not in taken and (not name or live.get("", name) == name)}
    alike = [id for id, live in free.items() if tags.items() <= live.items()]
    # Someone may have edited a tag since, so the name and the pool's key will also do.
    alike += [id for id, live in free.items() if name and "" in live and live.get(POOL_TAG) == tags.get(POOL_TAG)]
    return {**record, "id": alike[0], "outputs": {**record.get("inputs", {}), "id": alike[0]}} if alike else None


def dynamic_stray(record: Record) -> Record | None:
    """A dynamic provider whose create can leave something behind has a method `recover`, which reads what it left."""
    inputs = plain(record["inputs"])
    provider = pickle.loads(base64.b64decode(inputs["__provider"]))  # as Pulumi does with the same state
    if not hasattr(provider, "recover") or (made := provider.recover(inputs)) is None:
        return None
    # What came from an input stays as the state has it, which may be secret.
    fresh = {key: value for key, value in made.outs.items() if value != inputs.get(key)}
    return {**record, "id": made.id, "outputs": {**record["inputs"], **fresh}}


def kubernetes_stray(record: Record, api: KubeApi) -> Record | None:
    inputs = plain(record.get("inputs") or {})
    if record["type"] == RELEASE_TYPE:
        # Preflight refuses a release of our name that is someone else's, so this one is ours.
        if _newest_revision(inputs, api) is None:
            return None
        id = f"{inputs['namespace']}/{inputs['name']}"
        return {**record, "id": id, "outputs": record["inputs"], "initErrors": [UNFINISHED]}
    if record["type"].endswith("Patch"):
        return None  # safe to apply again
    name, kind = inputs["metadata"].get("name"), _kind(inputs)
    namespace = inputs["metadata"].get("namespace")
    # With no namespace, it is either the cluster's or in the default one.
    live = name and (api.get(kind, name, namespace) or api.get(kind._replace(namespaced=True), name, namespace))
    if not live or not (manager := _our_manager(inputs, live)):
        return None
    remembered = {"__inputs": record["inputs"], "__fieldManager": manager, "__initialApiVersion": inputs["apiVersion"]}
    place = {key: live["metadata"][key] for key in ("namespace", "name") if key in live["metadata"]}
    outputs = {**record["inputs"], "metadata": {**record["inputs"]["metadata"], **place}, **remembered}
    return {**record, "id": "/".join(place.values()), "outputs": outputs, "initErrors": [UNFINISHED]}


def free_release(record: Record, api: KubeApi) -> bool:
    """Helm will not upgrade a release that says that it is being worked on. Says whether it did say so."""
    secret = _newest_revision(plain(record["inputs"]), api)
    if secret is None or not secret["metadata"]["labels"]["status"].startswith(("pending", "uninstalling")):
        return False
    release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
    release["info"]["status"] = "failed"
    packed = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(release).encode()))).decode()
    metadata = secret["metadata"]
    changes = {
        "metadata": {"labels": {"status": "failed"}, "resourceVersion": metadata["resourceVersion"]},
        "data": {"release": packed},
    }
    api.patch(SECRET, metadata["name"], changes, metadata["namespace"])
    return True


def _newest_revision(inputs: Mapping[str, Any], api: KubeApi) -> Object | None:
    revisions = api.list(SECRET, inputs["namespace"], {"owner": "helm", "name": inputs["name"]})
    return max(revisions, key=lambda secret: int(secret["metadata"]["labels"]["version"]), default=None)


def _kind(inputs: Mapping[str, Any]) -> Kind:
    """By the rule that kubectl falls back on."""
    plural = re.sub(r"ys$", "ies", re.sub(r"ss$", "ses", f"{inputs['kind'].lower()}s"))
    return Kind(inputs["apiVersion"], inputs["kind"], plural, "namespace" in inputs["metadata"])


def _our_manager(inputs: Mapping[str, Any], live: Object) -> str | None:
    """None for an object that was there already, on which the create would have failed."""
    if not (inputs["metadata"].get("labels") or {}).items() <= (live["metadata"].get("labels") or {}).items():
        return None
    managers = [entry["manager"] for entry in live["metadata"].get("managedFields", ())]
    # An object that sets nothing but its name has no manager.
    return next((one for one in managers or ["pulumi-kubernetes"] if one.startswith("pulumi-kubernetes")), None)
