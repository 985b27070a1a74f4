"""Turns the signals that ask us to stop into a flag, so that cleaning up is never itself cut short."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import current_thread, main_thread

from gpufleet.processes.child import Child

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass
class StopRequest:
    signal: int | None = None  # the latest

    @property
    def status(self) -> int | None:
        """The exit status that a shell gives for it."""
        return None if self.signal is None else 128 + self.signal

    def watch(self, child: Child, deadline: float = float("inf")) -> int | None:
        """The child's status, or None once we are asked to stop or `time.time()` reaches the deadline."""
        while self.signal is None and time.time() < deadline:
            if (status := child.wait(0.2)) is not None:
                return status
        return None

    def sleep(self, until: float) -> bool:
        """Until that `time.time()`. False once we are asked to stop."""
        while self.signal is None and time.time() < until:
            time.sleep(0.2)
        return self.signal is None


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """A signal that we were told to ignore, as by `nohup`, stays ignored."""
    request = StopRequest()

    def note(number: int, _: object) -> None:
        request.signal = number

    heard = [n for n in _STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN and current_thread() is main_thread()]
    before = {number: signal.signal(number, note) for number in heard}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
