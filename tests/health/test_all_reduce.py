"""The fabric test's script, as both of its pods run it, with stand-ins for ssh and MPI."""

import os
import subprocess
from importlib.resources import files

import pytest

from tests.support.userdata import shellcheck

SCRIPT = files("gpufleet.health").joinpath("all_reduce.sh").read_text()
COMMANDS = {
    "getent": 'echo "127.0.0.1 $2"',
    "sshd": 'for word; do case $word in ForceCommand*) echo "${word#* }" > "$KEYS/session";; esac; done; exec sleep 60',
    # A session gets none of the caller's environment.
    "ssh": 'for a; do :; done; test -s "$KEYS/session" && env -i SSH_ORIGINAL_COMMAND="$a" $(cat "$KEYS/session")',
    "mpirun": 'echo "$@"; ssh peer "echo \\$NCCL_IB_HCA"; echo "# Avg bus bandwidth : 350.2"; exit "$MPI_STATUS"',
    "mkdir": '[ "$2" = /run/sshd ] || exec /bin/mkdir "$@"',
}


def test_shellcheck_and_kubernetes_both_leave_it_alone():
    assert shellcheck(SCRIPT) == []
    assert "$$" not in SCRIPT  # which Kubernetes would turn into one


@pytest.mark.parametrize("status", [0, 3])
def test_pod_0_keeps_the_result_and_releases_pod_1_whatever_happens(tmp_path, status):
    for name, body in {**COMMANDS, "key": "", "key.pub": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    shared = {
        "PATH": f"{tmp_path}:{os.defpath}",
        **dict.fromkeys(("KEYS", "TMPDIR"), str(tmp_path)),
        "TERMINATION_LOG": str(tmp_path / "kept"),
        "MPI_STATUS": str(status),
        **{"PEER": "peer", "POD_IP": "127.0.0.1", "GPUS": "8", "ALL_REDUCE": "all_reduce_perf"},
    }
    pods = [
        subprocess.Popen(
            ["bash", "-c", SCRIPT], env=shared | {"JOB_COMPLETION_INDEX": index, "NCCL_IB_HCA": f"={index}"}
        )
        for index in "01"
    ]
    try:
        assert [pod.wait(50) for pod in pods] == [status, 0]
    finally:
        for pod in pods:
            pod.kill()

    launch, remote, bandwidth = (tmp_path / "kept").read_text().splitlines()
    assert "-np 16 -H 127.0.0.1:8,127.0.0.1:8" in launch
    assert (remote, bandwidth) == ("=1", "# Avg bus bandwidth : 350.2")
