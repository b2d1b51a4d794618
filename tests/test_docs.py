"""The manual says what the product does."""

import re

import click
import pytest

from docs import reference
from fabricheck.catalogue import every_kind
from fabricheck.cli.main import load_command
from tests.support import ROOT, doc_commands

PAGES = sorted([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_findings_pages_are_what_make_docs_writes(page):
    assert page.read_text() == reference.filled(page.read_text())


def test_every_finding_is_in_the_reference_once():
    tables = "".join(page.read_text() for page in reference.PAGES)
    assert sorted(re.findall(r"^\| `([a-z]+\.[a-z0-9-]+)` \|", tables, re.MULTILINE)) == list(every_kind())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_options_that_exist(page):
    for name, *arguments in doc_commands(page):
        command = load_command(name)
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
