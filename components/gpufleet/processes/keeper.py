"""Runs a command, and ends all that it started when it exits or our parent does, even by SIGKILL.

Pulumi gives each plugin a process group of its own, so signalling a group misses them. Run as a script, on the
standard library alone: `keeper.py LIFELINE COMMAND...`. Each byte read from the descriptor LIFELINE is a signal for
the command, and its end is the end of everything.
"""

import os
import signal
import sys
import threading
import time

_PR_SET_CHILD_SUBREAPER = 36


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        import subprocess

        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE, text=True) as ps:
            rows = [line.split() for line in ps.stdout or ()]
        return {int(pid): int(parent) for pid, parent in rows if int(pid) != ps.pid}
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
                parents[int(pid)] = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
    return parents


def _kill_descendants() -> None:
    parents = _parents()
    family = [os.getpid()]
    for ancestor in family:
        family.extend(pid for pid, parent in parents.items() if parent == ancestor)
    for pid in family[1:]:
        try:
            os.kill(pid, signal.SIGKILL)
        except OSError:
            continue


def _obey(lifeline: int, command: int) -> None:
    while order := os.read(lifeline, 1):
        try:
            os.kill(command, order[0])
        except ProcessLookupError:
            return
    _kill_descendants()


def _sweep() -> None:
    """Gives up after five seconds, on a process that is not ours to kill."""
    for _ in range(500):
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        _kill_descendants()
        time.sleep(0.01)


def main(lifeline: int, argv: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        command = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as failure:
        print(f"Cannot run {argv[0]}: {failure.strerror}.", file=sys.stderr)
        return 127 if isinstance(failure, FileNotFoundError) else 126
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)  # the command keeps the terminal, and we outlive a kill of its group
    threading.Thread(target=_obey, args=(lifeline, command), daemon=True).start()
    while (ended := os.wait())[0] != command:
        pass
    _sweep()
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
