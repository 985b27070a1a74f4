"""What a released gpufleet stored for each example, in `tests/released`.

`GPUFLEET_SAVE_RELEASED=1 pytest tests/test_examples.py tests/test_upgrades.py` writes the files that are missing. It
never rewrites one: users hold states like these, and every later release must preview no change over them.
"""

import base64
import json
import os
import re
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "released"

_ABOUT_THE_RUN = ("created", "modified", "sourcePosition", "stackTrace")
# In base64, a certificate and a cloud-config each begin with fixed letters.
_USER_DATA = re.compile(r"I2Nsb3VkLWNvbmZpZwp7[A-Za-z0-9+/=]+")
_PORT_OR_CERTIFICATE = re.compile(r"127\.0\.0\.1:[0-9]+|LS0tLS1CRUdJTiBDRVJU[A-Za-z0-9+/=]+")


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
    moved = _in_todays_world(saved, today)
    old = {**export, "deployment": {**export["deployment"], "resources": list(map(json.loads, moved.splitlines()))}}
    _import(run, old)
    yield
    _import(run, export)


def _in_todays_world(saved, today):
    """Each run has its own ports and certificate. A resource names them in the same order."""
    by_urn = {resource["urn"]: json.dumps(resource, sort_keys=True) for resource in today}
    todays = {}
    for line in saved.splitlines():
        found = (_PORT_OR_CERTIFICATE.findall(text) for text in (line, by_urn.get(json.loads(line)["urn"], "")))
        todays.update(zip(*found, strict=False))

    def moved(text):
        return _PORT_OR_CERTIFICATE.sub(lambda match: todays.get(match[0], match[0]), text)

    def moved_inside(match):
        return base64.b64encode(moved(base64.b64decode(match[0]).decode()).encode()).decode()

    return _USER_DATA.sub(moved_inside, moved(saved))


def _import(run, export):
    file = run.project.directory.parent / "import.json"
    file.write_text(json.dumps(export))
    imported = run.run("pulumi", "stack", "import", f"--file={file}")
    assert imported.status == 0, imported.text
