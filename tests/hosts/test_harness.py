"""The checks on user data can fail, and the fake machine keeps a script to itself."""

import pytest

from tests.support.userdata import FakeMachine, problems


@pytest.mark.parametrize(
    ("user_data", "complaint"),
    [
        ("#cloud-config\nruncmds: [ls]\n", "unknown key runcmds"),
        ("#cloud-config\nwrite_files: [{content: a}]\n", "'path' is a required property"),
        ("# cloud-config\nruncmd: [ls]\n", "first line"),
        ("#!/bin/bash\nrm $1\n", "SC2086"),
        ('#cloud-config\nwrite_files: [{path: /a, content: "#!/bin/bash\\nrm $1\\n"}]\n', "SC2086"),
    ],
)
def test_faulty_user_data_is_caught(user_data, complaint):
    assert complaint in "\n".join(problems(user_data))


def test_a_script_sees_only_its_own_root_and_the_fakes(tmp_path):
    machine = FakeMachine(tmp_path)
    machine.fake("apt-get", "echo installed")
    done = machine.run("bash", "-c", "apt-get install 'a b' >/etc/note; python3 -c 'print(6 * 7)'; systemctl")
    assert machine.read("/etc/note") == "installed\n"
    assert machine.calls() == [["apt-get", "install", "a b"]]
    assert (done.returncode, done.stdout) == (127, "42\n")


def test_a_script_has_no_network_and_borrows_read_only(tmp_path):
    machine = FakeMachine(tmp_path)
    assert machine.run("cat", "/.proc/net/route").stdout.splitlines()[1:] == []
    assert machine.run("bash", "-c", "[ -w /usr/bin ]").returncode == 1
    assert machine.run("bash", "-c", "[ -w /usr/local/bin ]").returncode == 0
