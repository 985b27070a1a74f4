"""An environment for a process that must not act as the user."""

import re
from collections.abc import Mapping

_SERVICES = (
    "AWS|AMAZON|BOTO|EC2|OCI|OCM|RHCS|ROSA|TF|ARM|AZURE|GOOGLE|CLOUDSDK|RUNAI|DET|FEDML|NGC|VAULT|"
    "PULUMI|HELM|DOCKER|REGISTRY|XDG|OTEL|SSH|ACTIONS|INPUT"
)
_CREDENTIAL = re.compile(
    rf"^({_SERVICES})_|^KUBE"
    r"|^GITHUB_(ENV|PATH|OUTPUT|STATE)$"  # files that steer a workflow's later steps
    r"|(^|_)(TOKEN|JWT|SECRETS?|PASSWORD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)",
    re.IGNORECASE,
)
_LOGIN_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s@]+@")


def without_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    """Login files are found through `HOME`, so the caller should move that too."""
    return {
        name: value
        for name, value in environment.items()
        if not _CREDENTIAL.search(name) and not _LOGIN_IN_URL.search(value)
    }
