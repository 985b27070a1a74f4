"""A temporary folder that goes away even when we are killed."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Its input ends when we die. The pause lets our children be ended first.
_JANITOR = 'read -r line || { sleep 2; rm -rf "$0"; }'


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    quiet = subprocess.DEVNULL
    janitor = subprocess.Popen(
        ["sh", "-c", _JANITOR, folder], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    )
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        janitor.communicate(b"done\n")
