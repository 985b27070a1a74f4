"""How a call to the Kubernetes API fails."""


class KubeError(Exception):
    """`status` is the HTTP status, or None when the API was not reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class KubeconfigError(KubeError):
    """The kubeconfig itself is at fault, so trying again cannot help."""


def is_blip(failure: Exception) -> bool:
    """Whether the same call may work a little later: an API server restarts, a webhook is starting, a tunnel drops."""
    if not isinstance(failure, KubeError) or isinstance(failure, KubeconfigError):
        return False
    return failure.status is None or failure.status in (408, 409, 410, 429) or failure.status >= 500
