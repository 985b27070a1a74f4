"""Waiting on conditions, and looking for processes."""

import subprocess
import time


def until(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


def processes():
    """The parent and command line of each process that has not ended, by its id."""
    listed = subprocess.check_output(["ps", "-A", "-ww", "-o", "pid=,ppid=,stat=,args="], text=True, errors="replace")
    rows = [line.split(None, 3) for line in listed.splitlines()]
    return {int(row[0]): (int(row[1]), row[3]) for row in rows if len(row) == 4 and not row[2].startswith("Z")}


def descendants(pid):
    """Their command lines, by id."""
    running, family = processes(), [pid]
    for ancestor in family:
        family += [child for child, (parent, _) in running.items() if parent == ancestor]
    return {child: running[child][1] for child in family[1:]}


def await_end(family):
    until(lambda: not family.keys() & processes().keys(), f"the end of {list(family.values())}", 60)
