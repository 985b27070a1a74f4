import re
import runpy

import pytest

from gpufleet.spec.stackfile import load_stack_file
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_the_stack_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts/stack_reference.py"))["page"]()
    assert (ROOT / "docs/stack-reference.md").read_text() == page, "Run `make docs`."


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_whole_stack_in_the_docs_is_valid():
    stacks = [s for page in PAGES for s in re.findall(r"```yaml\n((?:#.*\n)*config:\n(?:.*\n)*?)```", page.read_text())]
    assert stacks
    for stack in stacks:
        load_stack_file(stack.encode()).parse().require()


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
