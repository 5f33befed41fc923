"""The manual's reference tables and its pointers into the code, checked against the product."""

import re

import pytest

from ravenna.cli import command as ravenna_command
from ravenna.metrics import Metrics
from ravenna.proto.public import SERVICES
from ravenna.services.node.options import Options
from tests.support.server import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text()


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_tables_of_settings_have_every_setting_and_no_other():
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", text_of("configuration.md"), re.MULTILINE))
    names = re.findall(r"`(?:--no-|--|RAVENNA_)([\w-]+)", first_cells)
    assert {name.lower().replace("-", "_") for name in names} == set(Options.model_fields)


def test_the_table_of_metrics_has_every_metric_and_no_other():
    listed = set(re.findall(r"^\| `(ravenna_\w+)", text_of("operating.md"), re.MULTILINE))
    exported = {
        f"{metric.name}_total" if metric.type == "counter" else metric.name
        for metric in Metrics().registry.collect()
        if metric.name.startswith("ravenna_")
    }
    assert listed == exported


def test_the_table_of_methods_has_every_method_and_no_other():
    first_cells = " ".join(re.findall(r"^\| (`\w+/.*?) \|", text_of("api.md"), re.MULTILINE))
    methods = {f"{name}/{method.name}" for name, service in SERVICES.items() for method in service.methods}
    assert set(re.findall(r"`(.*?)`", first_cells)) == methods


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_is_shown_exists_with_its_flags(page):
    for line in re.findall(r"(?:^|`)ravenna ([a-z][^`#|\n]*)", page.read_text(), re.MULTILINE):
        words = line.split()
        command = ravenna_command
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known_flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if re.fullmatch(r"--[a-z-]+", word)} <= known_flags, line


def test_the_help_shows_no_name_of_a_parser_and_no_bound_of_an_integer_type():
    assert not re.findall(r"API_TEXT|INTEGER RANGE|\d{10,}", text_of("commands.md"))


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md", "docs/walkthrough.md"])
def test_every_file_and_name_in_the_code_that_is_pointed_to_exists(page):
    pointers = re.findall(r"`([\w/]+\.py)`(?:, `(\w+(?:\.(?!py`)\w+)?)` ?[|;])?", (ROOT / page).read_text())
    assert pointers
    for path, name in pointers:
        file = ROOT / path if (ROOT / path).exists() else ROOT / "ravenna" / path
        source = file.read_text()
        for part in filter(None, name.split(".")):
            assert re.search(rf"\b(class|def) {part}\b", source), f"{path}: {name}"
