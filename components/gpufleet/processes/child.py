"""A child process whose descendants end with it, and with us."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

_KEEPER = Path(__file__).with_name("keeper.py")

Stream = int | IO[Any] | None


class Child:
    """A `foreground` child shares our terminal and its signals. Any other hears only what `signal` sends."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = None,
        stderr: Stream = None,
        foreground: bool = False,
    ) -> None:
        self._argv = argv
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb", buffering=0)
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, str(theirs), *argv],
                env=env,
                cwd=cwd,
                stdin=None if foreground else stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs],
                start_new_session=not foreground,
                encoding="utf-8",
                errors="replace",
            )
        finally:
            os.close(theirs)

    def wait(self, timeout: float | None = None) -> int | None:
        """The status as a shell reports it, or None while it still runs."""
        try:
            return self._keeper.wait(timeout)
        except subprocess.TimeoutExpired:
            return None

    def communicate(self, text: str | None = None, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
        """Ends it when the time is up."""
        try:
            stdout, stderr = self._keeper.communicate(text, timeout)
        except subprocess.TimeoutExpired:
            self._lifeline.close()
            stdout, stderr = self._keeper.communicate()
            stderr = f"{stderr or ''}\n{self._argv[0]} was stopped after {timeout:g} s."
        return subprocess.CompletedProcess(self._argv, self._keeper.returncode, stdout, stderr)

    def signal(self, number: int) -> None:
        with suppress(BrokenPipeError, ValueError):
            self._lifeline.write(bytes([number]))

    def end(self) -> int:
        self._lifeline.close()
        return self._keeper.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def capture(
    argv: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    text: str | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, with `text` as its input."""
    pipe = subprocess.PIPE
    with Child(argv, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        return child.communicate(text, timeout)
