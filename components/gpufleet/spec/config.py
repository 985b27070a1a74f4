"""The keys of a stack's config: `gpufleet:fleet`, and the secrets beside it."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from gpufleet.findings import Finding, error, warning
from gpufleet.spec.base import suggestion

NAMESPACE = "gpufleet:"
FLEET_KEY = f"{NAMESPACE}fleet"
SECRETS = {
    "kubeconfig": "A kubeconfig's text, in place of your own files.",
    "runaiClientSecret": "Run:ai 2.x's cluster credential.",
    "runaiBootstrapToken": "Run:ai 3.x's cluster credential.",
    "runaiNgcKey": "An NGC key, for the paid edition of Run:ai's chart and images.",
    "tensoroperaApiKey": "The TensorOpera operator's key.",
    "renderToken": "The Render network's token, for TensorOpera hosts.",
}
SECRET_NAMES = tuple(SECRETS)

SECRET_IN_FLEET = error(
    "stack-secrets",
    "",
    f"`{FLEET_KEY}` holds a secret. Its values become names, tags and Helm values, which are stored in plain text.",
    "Set that value without `--secret` if it may be seen. If not, put it in a Kubernetes Secret and refer to that.",
)


def secrets_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: config[NAMESPACE + name] for name in SECRET_NAMES if NAMESPACE + name in config}


def check_keys(keys: Iterable[str], secret_keys: Collection[str]) -> Iterator[Finding]:
    known = [FLEET_KEY, *(NAMESPACE + name for name in SECRET_NAMES)]
    for key in keys:
        if key not in known and key.lower().startswith(NAMESPACE):
            close = suggestion(key.partition(":")[2], (name.removeprefix(NAMESPACE) for name in known))
            fix = f"Did you mean `{NAMESPACE}{close}`?" if close else f"Settings go under `{FLEET_KEY}`."
            yield error("stack-format", key, "Unknown key.", fix)
        elif key in known and key != FLEET_KEY and key not in secret_keys:
            fix = f"Change the credential, and store the new one with `pulumi config set --secret {key}`."
            yield warning("stack-secrets", key, "This credential is in the stack file as plain text.", fix)
