"""`gpufleet check` reads a stack file without the Pulumi CLI, so it must read what the CLI reads."""

import json

import pytest

from gpufleet.findings import Refusal
from gpufleet.spec.parse import parse
from gpufleet.spec.stackfile import load_stack_file
from tests.spec.test_stackfile import CLEAN, SAVED
from tests.support.rehearsal import rehearsals

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group("parity")]

SCALARS = """\
1.30 22.04 0123 089 0x1F 0o17 0b11 1_000 1e3 .5 5. +7 -0 1:30 580.173.02 1g.10gb 2026-12 2026-12-25
2026-12-25T18:00:00Z yes No on OFF y true False TRUE tRue AD-1 données "0123" '1.30' "true"
"""


@pytest.fixture(scope="module")
def read_by_pulumi(sandbox):
    for rehearse in rehearsals(sandbox):
        run = rehearse("rosa")
        assert run.run("pulumi", "version").status == 0

        def read(content, run=run):
            run.project.stack_file.write_bytes(content)
            result = run.run("pulumi", "config", "get", "gpufleet:fleet")
            return None if result.status else json.loads(result.stdout)

        yield read


@pytest.mark.parametrize("way", SAVED)
def test_pulumi_gives_the_clean_spec_however_the_file_was_saved(read_by_pulumi, way):
    assert parse(read_by_pulumi(SAVED[way])).require() == load_stack_file(CLEAN.encode()).parse().require()


def test_scalars_mean_to_us_what_they_mean_to_pulumi(read_by_pulumi):
    lines = "".join(f"    v{n}: {scalar}\n" for n, scalar in enumerate(SCALARS.split()))
    content = f"config:\n  gpufleet:fleet:\n{lines}".encode()
    assert read_by_pulumi(content) == load_stack_file(content).fleet


@pytest.mark.parametrize(
    "content",
    [CLEAN.encode("cp1252"), CLEAN.replace("    rosa", "\trosa").encode(), CLEAN.replace(" b:", " a:").encode()],
    ids=["not utf-8", "tabs", "a key twice"],
)
def test_what_we_refuse_as_unreadable_pulumi_refuses_too(read_by_pulumi, content):
    with pytest.raises(Refusal):
        load_stack_file(content)
    assert read_by_pulumi(content) is None
