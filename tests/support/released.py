"""What a released gpufleet stored for each example, in `tests/released`.

`GPUFLEET_SAVE_RELEASED=1 pytest tests/test_examples.py tests/test_upgrades.py` writes the files that are missing. It
never rewrites one: users hold states like these, and every later release must preview no change over them.
"""

import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "released"

_ABOUT_THE_RUN = ("created", "modified", "sourcePosition", "stackTrace")
_ADDRESS = re.compile(r"127\.0\.0\.1:[0-9]+")


def released(file_name, todays_text):
    path = FOLDER / file_name
    if not path.exists() and os.environ.get("GPUFLEET_SAVE_RELEASED"):
        FOLDER.mkdir(exist_ok=True)
        path.write_text(todays_text)
    assert path.exists(), f"A new example needs {path}. {__doc__}"
    return path.read_text()


@contextmanager
def released_state(run, name):
    """Swaps the deployed stack's state for the released one, a resource a line, and then back."""
    export = json.loads(run.run("pulumi", "stack", "export", "--show-secrets").stdout)
    today = [{k: v for k, v in one.items() if k not in _ABOUT_THE_RUN} for one in export["deployment"]["resources"]]
    saved = released(f"{name}.state.jsonl", "".join(json.dumps(one, sort_keys=True) + "\n" for one in today))
    ports = _todays_ports(map(json.loads, saved.splitlines()), today)
    moved = _ADDRESS.sub(lambda address: ports.get(address[0], address[0]), saved)
    old = {**export, "deployment": {**export["deployment"], "resources": list(map(json.loads, moved.splitlines()))}}
    _import(run, old)
    yield
    _import(run, export)


def _todays_ports(saved, today):
    """The simulators listen on new ports in each run. A resource names them in the same order."""

    def addresses(resource):
        return _ADDRESS.findall(json.dumps(resource, sort_keys=True))

    by_urn = {resource["urn"]: addresses(resource) for resource in today}
    return {old: new for one in saved for old, new in zip(addresses(one), by_urn.get(one["urn"], ()), strict=False)}


def _import(run, export):
    file = run.project.directory.parent / "import.json"
    file.write_text(json.dumps(export))
    imported = run.run("pulumi", "stack", "import", f"--file={file}")
    assert imported.status == 0, imported.text
