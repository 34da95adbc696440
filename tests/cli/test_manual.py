"""The help and the manual say what the program does."""

import re
import shlex

import pytest
import typer

from rbi.cli import app
from tests.support.processes import ROOT, rbi

COMMANDS = typer.main.get_command(app).commands
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def parse(line):
    """Raises if a command, an option or a value is wrong."""
    _, name, *arguments = shlex.split(re.split(r" [&>|]", line)[0], comments=True)
    COMMANDS[name].make_context(name, arguments)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example_that_it_accepts(name):
    parse(re.search(rf"Example: (rbi {name}\b.*)", COMMANDS[name].help)[1])


def test_the_manuals_commands_are_accepted():
    blocks = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    lines = re.findall(r"^rbi .*", "".join(blocks), re.M)
    assert len(lines) > 20
    for line in lines:
        parse(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_settings_page_is_what_the_types_give():
    assert (ROOT / "docs/settings.md").read_text() == rbi("configs", "--reference").stdout
