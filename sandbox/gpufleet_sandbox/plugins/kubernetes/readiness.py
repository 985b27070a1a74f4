"""When the real provider takes an object to be ready."""

import json
import re
from typing import Any

from gpufleet_sandbox.plugins.handler import Properties, ProviderError

_FIELD = r"\.((?:\\.|[^.\[\\])+)"
_STEP = re.compile(rf"{_FIELD}|\[(\d+)\]|\[\?\(@\.(\w+) ?== ?['\"](.*?)['\"]\)\]")


def annotation(body: Properties, name: str) -> str | None:
    value: str | None = (body.get("metadata", {}).get("annotations") or {}).get(f"pulumi.com/{name}")
    return value


def is_ready(wanted: Properties, live: Properties) -> bool:
    """Raises `ProviderError` when it never will be."""
    if annotation(wanted, "skipAwait") == "true":
        return True
    if wait_for := annotation(wanted, "waitFor"):
        return all(_holds(test, live) for test in (json.loads(wait_for) if wait_for.startswith("[") else [wait_for]))
    status = live.get("status", {})
    observed = status.get("observedGeneration") == live["metadata"].get("generation")
    match live["kind"]:
        case "Job":
            if failed := _condition(live, "Failed"):
                raise ProviderError(f"[{failed.get('reason')}] {failed.get('message')}")
            return bool(_condition(live, "Complete"))
        case "Pod":
            return status.get("phase") == "Succeeded" or bool(_condition(live, "Ready"))
        case "Deployment":
            counts = [status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")]
            return observed and set(counts) == {live["spec"]["replicas"]}
        case "DaemonSet":
            counts = [status.get(count, 0) for count in ("updatedNumberScheduled", "numberAvailable")]
            return observed and set(counts) == {status.get("desiredNumberScheduled")}
    return True


def _condition(live: Properties, kind: str, status: str = "True") -> Properties | None:
    conditions = live.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"].lower()) == (kind, status.lower())), None)


def _holds(test: str, live: Properties) -> bool:
    if condition := re.fullmatch(r"condition=([^=]+)(?:=(.+))?", test):
        return bool(_condition(live, condition[1], condition[2] or "True"))
    expression = re.fullmatch(r"jsonpath=\{(.+)\}(?:=(.+))?", test)
    if not expression or _STEP.sub("", expression[1]):
        raise ProviderError(f"The stand-in cannot read `pulumi.com/waitFor: {test}`.")
    value: Any = live
    for field, index, key, wanted in _STEP.findall(expression[1]):
        if field:
            value = value.get(field.replace("\\", "")) if isinstance(value, dict) else None
        else:
            items = value if isinstance(value, list) else []
            value = next(iter(items[int(index) :] if index else (i for i in items if i.get(key) == wanted)), None)
    if expression[2] is None:
        return value is not None
    return (value if isinstance(value, str) else json.dumps(value)) == expression[2]
