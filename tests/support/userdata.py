"""Judges user data without booting anything: cloud-init's schema, ShellCheck, and a machine made of fake commands."""

import base64
import email
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from gpufleet_sandbox.tools import cache_directory, install

SHELLCHECK_VERSION = "0.11.0"


def parts(user_data):
    """The texts in user data, which may be base64, gzipped or MIME multipart."""
    raw = user_data.encode() if isinstance(user_data, str) else user_data
    if not raw.startswith((b"#", b"Content-Type", b"MIME", b"\x1f\x8b")):
        raw = base64.b64decode(raw, validate=True)
    if raw.startswith(b"\x1f\x8b"):
        raw = gzip.decompress(raw)
    if raw.startswith(b"#"):
        return [raw.decode()]
    leaves = [part for part in email.message_from_bytes(raw).walk() if not part.is_multipart()]
    return [leaf.get_payload(decode=True).decode() for leaf in leaves]


def cloud_config(text):
    """Raises on broken YAML and on a duplicate key, which cloud-init would drop in silence."""
    return YAML(typ="safe", pure=True).load(text)


def written_files(config):
    """What `write_files` would write, by path."""
    decode = {"b64": lambda content: base64.b64decode(content).decode(), "text/plain": str}
    return {
        entry["path"]: decode[entry.get("encoding", "text/plain").replace("base64", "b64")](entry.get("content", ""))
        for entry in config.get("write_files", [])
    }


def problems(user_data):
    """All that the schema and ShellCheck have against user data and the scripts in it; empty when it is sound."""
    found = []
    for part in parts(user_data):
        if part.startswith("#!"):
            found += shellcheck(part)
            continue
        if faults := schema_problems(part):
            found += faults
            continue
        for path, content in written_files(cloud_config(part)).items():
            if content.startswith(("#!/bin/", "#!/usr/bin/env bash", "# shellcheck")):
                found += [f"{path}: {line}" for line in shellcheck(content)]
    return found


def schema_problems(text):
    if text.partition("\n")[0] != "#cloud-config":
        return ["the first line is not #cloud-config"]
    schema, config = _schema(), cloud_config(text)
    found = [f"{error.json_path}: {error.message}" for error in jsonschema.Draft4Validator(schema).iter_errors(config)]
    # Older schemas let a misspelt top-level key through.
    known = {"merge_how", *schema.get("properties", {})}
    known.update(key for module in schema["$defs"].values() for key in module.get("properties", {}))
    return found + [f"unknown key {key}" for key in config if key not in known]


@cache
def shellcheck(script):
    """ShellCheck's remarks on a script's text, at every severity."""
    return shellcheck_files("-", text=script)


def shellcheck_files(*paths, text=None):
    command = [install("shellcheck", SHELLCHECK_VERSION) / "shellcheck", "--norc", "--format=gcc"]
    if text is None:
        command += ["--external-sources", "--source-path=SCRIPTDIR"]
    done = subprocess.run([*command, *paths], input=text, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout.splitlines()


@cache
def _schema():
    """The schema in the distribution's cloud-init package, which is unpacked and never installed."""
    kept = cache_directory() / "cloud-init-schema.json"
    if not kept.exists():
        if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
            pytest.skip("cloud-init's schema comes from its Debian package, and this machine has no apt-get")
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            _unpack_cloud_init(Path(scratch)).replace(kept)
    return json.loads(kept.read_text())


def _unpack_cloud_init(scratch):
    def apt(*arguments):
        return subprocess.run(["apt-get", "-qq", *arguments], cwd=scratch, capture_output=True, text=True)

    # Later releases keep the schema in cloud-init-base.
    for package in ("cloud-init", "cloud-init-base"):
        if apt("download", package).returncode:
            # The machine's package lists are missing or stale. Lists of our own need no root.
            (scratch / "lists" / "partial").mkdir(parents=True, exist_ok=True)
            own = ["-o", f"Dir::State::Lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch}"]
            apt(*own, "update")
            done = apt(*own, "download", package)
            assert done.returncode == 0, f"could not download {package}: {done.stderr}"
        subprocess.run(["dpkg-deb", "--extract", next(scratch.glob(f"{package}_*.deb")), scratch / "files"], check=True)
        for schema in scratch.rglob("schema-cloud-config-v1.json"):
            return schema
    raise AssertionError("cloud-init's package holds no schema")


# These only compute, or touch files. Any other command is a fake, or is not found.
REAL_COMMANDS = (
    *("awk", "base64", "basename", "bash", "cat", "chmod", "cmp", "cp", "cut", "date", "dirname", "env", "find"),
    *("flock", "grep", "head", "install", "ln", "ls", "mkdir", "mktemp", "mv", "readlink", "rm", "sed", "seq", "sh"),
    *("sha256sum", "sort", "stat", "tail", "tee", "timeout", "touch", "tr", "true", "false", "wc", "xargs"),
)
_NAMESPACES = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--ipc", "--uts", "--fork", "--kill-child"]
_ENTER = """
set -e
root=$1 python=$2
shift 2
PATH=/usr/sbin:/usr/bin:/sbin:/bin
borrow() { mount --rbind "$1" "$root$2"; mount -o remount,bind,ro "$root$2"; }
borrow /usr /usr
mount --bind "$root/.usr-local" "$root/usr/local"
[ "$python" = /usr ] || borrow "$python" /.python
for device in /dev/null /dev/urandom; do borrow $device $device; done
mount -t proc -o ro proc "$root/.proc"
exec chroot "$root" /usr/bin/env -i PATH=/.fake/bin:/.real:/usr/local/sbin HOME=/root LANG=C.UTF-8 "$@"
"""
_FAKE = """#!/bin/bash
printf -v call '%s\\037' "${0##*/}" "$@"
printf '%s\\036' "$call" >>/.fake/calls
"""


class FakeMachine:
    """A temporary folder that a script sees as `/`, with no network and none of this machine's processes.

    Only /usr and Python are borrowed, read-only. Where Linux's user namespaces are not to be had, the test is skipped:
    no script ever runs without them.
    """

    def __init__(self, root):
        self.root = Path(root)
        folders = ".fake/bin .real .proc .python .usr-local/sbin .usr-local/bin usr dev etc proc root run tmp var/lib"
        for folder in folders.split():
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        for name in ("dev/null", "dev/urandom", ".fake/calls"):
            (self.root / name).touch()
        for name, target in {"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}.items():
            (self.root / "dev" / name).symlink_to(f"/.proc/self/{target}")
        if refusal := _why_no_namespaces():
            pytest.skip(f"scripts run only inside Linux user namespaces: {refusal}")
        for name in REAL_COMMANDS:
            (self.root / ".real" / name).symlink_to(Path(shutil.which(name, path="/usr/bin")).resolve())
        python = Path("/.python/bin" if sys.base_prefix != "/usr" else "/usr/bin") / f"python3.{sys.version_info.minor}"
        self.write("/.real/python3", f'#!/bin/sh\nLD_LIBRARY_PATH=/.python/lib exec {python} -S "$@"\n', 0o755)
        self.fake("sleep")

    def path(self, path):
        """Where one of the machine's paths really is."""
        return self.root / str(path).replace("/usr/local/", "/.usr-local/", 1).lstrip("/")

    def write(self, path, content, mode=0o644):
        file = self.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
        file.chmod(mode)

    def read(self, path):
        return self.path(path).read_text()

    def fake(self, name, body=""):
        """A command (or an absolute path) that records its call, then runs `body` in bash. By default it succeeds."""
        self.write(name if name.startswith("/") else f"/.fake/bin/{name}", f"{_FAKE}{body}\n", 0o755)

    def write_files(self, config):
        """Does what cloud-init would for a cloud-config's `write_files`."""
        contents = written_files(config)
        for entry in config.get("write_files", []):
            self.write(entry["path"], contents[entry["path"]], int(entry.get("permissions", "0644"), 8))

    def run(self, *argv, env=None, stdin=""):
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        command = [*_NAMESPACES, "sh", "-c", _ENTER, "enter", self.root, sys.base_prefix, *variables, *argv]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=True, timeout=300, env={"PATH": os.environ["PATH"]}
        )

    def calls(self, *start):
        """Each call of a fake so far, as a list of words; only those that begin with `start`, if given."""
        records = self.read("/.fake/calls").split("\x1e")[:-1]
        return [call for call in (r.split("\x1f")[:-1] for r in records) if tuple(call[: len(start)]) == start]

    def forget_calls(self):
        self.write("/.fake/calls", "")


@cache
def _why_no_namespaces():
    if not shutil.which("unshare") or not Path("/bin").is_symlink():
        return "this is not a Linux machine with unshare and a merged /usr"
    done = subprocess.run([*_NAMESPACES, "--mount-proc", "true"], capture_output=True, text=True)
    return done.stderr.strip() if done.returncode else None
