"""A finding, and how soon a gate may give up on it."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpufleet.findings import Finding

# Seconds for which a cause that cannot heal must last before a gate believes it. A cluster lags its configuration,
# so just after a fix the fault still shows.
SETTLED = 10.0  # read from what is configured
LAGGING = 120.0  # read from what a controller has yet to act on


@dataclass(frozen=True)
class Cause:
    finding: Finding
    patience: float | None = None  # None when waiting may heal it
    nodes: tuple[str, ...] = ()  # those that it affects; none means the whole pool


class Patience:
    """Remembers since when each incurable cause has been seen without a break."""

    def __init__(self) -> None:
        self._since: dict[tuple[str, str], float] = {}

    def exhausted_by(self, causes: Iterable[Cause], now: float) -> list[Cause]:
        incurable = [(cause, cause.patience) for cause in causes if cause.patience is not None]
        self._since = {_identity(cause): self._since.get(_identity(cause), now) for cause, _ in incurable}
        return [cause for cause, patience in incurable if now - self._since[_identity(cause)] >= patience]


def _identity(cause: Cause) -> tuple[str, str]:
    return cause.finding.rule, cause.finding.path
