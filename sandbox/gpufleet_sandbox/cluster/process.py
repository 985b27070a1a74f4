"""What a simulated program is given, and how it says what it does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gpufleet.kube.api import Object
from gpufleet_sandbox.cluster.hardware import Host, Running
from gpufleet_sandbox.cluster.state import State


@dataclass(frozen=True)
class Outcome:
    phase: Literal["waiting", "starting", "ready", "exited"]
    log: str = ""
    code: int = 0
    reason: str = ""
    message: str = ""  # why it waits, or what it wrote to its termination log


def ready(log: str = "") -> Outcome:
    return Outcome("ready", log)


def starting(log: str = "") -> Outcome:
    return Outcome("starting", log)


def done(log: str = "") -> Outcome:
    return Outcome("exited", log)


def failed(log: str, code: int = 1) -> Outcome:
    return Outcome("exited", log, code)


def waiting(reason: str, message: str = "") -> Outcome:
    return Outcome("waiting", reason=reason, message=message)


@dataclass(frozen=True)
class Process(Running):
    state: State
    host: Host
    node: Object
    started: float

    @property
    def command(self) -> str:
        return command_of(self.container)

    def has_run(self, minutes: float) -> bool:
        return self.state.after(self.started, minutes)


# Called again whenever anything changes, so a program that restarts heals once its cause has gone.
Program = Callable[[Process], Outcome]


def command_of(container: Object) -> str:
    return " ".join([*(container.get("command") or ()), *(container.get("args") or ())])
