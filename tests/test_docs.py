"""The docs' examples are run: blocks with a title are saved as files, and `console` blocks are typed in."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from batchwright import Options
from batchwright.settings import Settings
from batchwright_events.bodies import BODY_TYPES
from tests.support.services import ENVIRONMENT, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def type_in(line, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), ENVIRONMENT["PATH"]])
    return subprocess.run(
        line, shell=True, cwd=folder, env=ENVIRONMENT | {"PATH": path}, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_do_what_they_show(page, tmp_path):
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).write_text(text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if kind == "console" else ():
            line, *shown = step.splitlines()
            done = type_in(line, tmp_path)
            assert done.returncode == ("/ Errors" in step), done.stdout + done.stderr
            for expected in shown:
                assert expected.startswith("  time") or expected.partition("…")[0] in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]


def test_the_event_reference_has_every_type_with_its_fields():
    rows = re.findall(r"^\| `([a-z_.]+)` \|.*\|(.*)\|$", (ROOT / "docs/events.md").read_text(), re.MULTILINE)
    documented = {name: tuple(re.findall(r"`(\w+)`", fields)) for name, fields in rows}
    assert documented == {name: body.__struct_fields__ for name, body in BODY_TYPES.items()}


def test_every_setting_and_option_is_in_the_manual():
    for fields, page in [(Settings.__struct_fields__, "settings.md"), (Options.__struct_fields__, "options.md")]:
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in fields if f"`{name}`" not in text and f"`[{name}]`" not in text] == []
