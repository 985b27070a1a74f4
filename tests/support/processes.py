"""Waiting on conditions, and looking for processes."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path


def until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


def processes():
    """The parent and command line of each process that has not ended, by its id."""
    if Path("/proc/self/stat").exists():  # a slim container has no ps
        return dict(filter(None, map(_from_proc, Path("/proc").glob("[0-9]*"))))
    listed = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args="], text=True, errors="replace")
    rows = [line.split(None, 3) for line in listed.splitlines()]
    return {int(row[0]): (int(row[1]), row[3]) for row in rows if len(row) == 4 and not row[2].startswith("Z")}


def _from_proc(folder):
    with suppress(OSError, ValueError):
        state, parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[:2]
        if state != b"Z":
            return int(folder.name), (int(parent), (folder / "cmdline").read_text(errors="replace").replace("\0", " "))
    return None


def descendants(pid):
    """Their command lines, by id."""
    running, family = processes(), [pid]
    for ancestor in family:
        family += [child for child, (parent, _) in running.items() if parent == ancestor]
    return {child: running[child][1] for child in family[1:]}


def await_end(family):
    until(lambda: not family.keys() & processes().keys(), f"the end of {list(family.values())}", 60)
