"""The docs' examples are run: blocks with a title are saved as files, and `console` blocks are typed in."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest

from batchwright import Options
from batchwright.protocol.submission import Submission
from batchwright.settings import Settings, merge_settings
from batchwright_events.bodies import BODY_TYPES
from tests.support.services import ENVIRONMENT, ROOT, TOKEN

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TYPED = [page for page in PAGES if "```console" in page.read_text()]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def type_in(line, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), ENVIRONMENT["PATH"]])
    return subprocess.run(
        line, shell=True, cwd=folder, env=ENVIRONMENT | {"PATH": path}, capture_output=True, text=True
    )


def blocks(page, kind):
    return [text for found, _, text in BLOCK.findall((ROOT / "docs" / page).read_text()) if found == kind]


def follow(page, folder):
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (folder / title).write_text(text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if kind == "console" else ():
            line, *shown = step.splitlines()
            done = type_in(line, folder)
            assert done.returncode == ("/ Errors" in step), done.stdout + done.stderr
            for expected in shown:
                assert expected.startswith("  time") or expected.partition("…")[0] in done.stdout


@pytest.mark.parametrize("page", [page for page in TYPED if page.name != "tutorial.md"], ids=lambda page: page.name)
def test_the_examples_do_what_they_show(page, tmp_path):
    follow(page, tmp_path)


def test_the_tutorial_and_the_examples_that_go_on_from_it(process, tmp_path, monkeypatch, capsys):
    follow(ROOT / "docs/tutorial.md", tmp_path)
    service = process(jobs=[tmp_path / "jobs.py", ROOT / "examples/account_tiers.py"])
    (tmp_path / ".batchwright/token").write_text(TOKEN)
    scripts = [blocks(page, "sh")[0] for page in ("tutorial.md", "scheduling.md", "production.md")]
    done = type_in("\n".join(["set -e", *scripts]).replace(":8420", f":{service.port}"), tmp_path)
    assert done.returncode == 0, done.stderr
    assert '"status":"Completed"' in done.stdout
    assert "KeyError" in done.stdout
    assert [schedule.name for schedule in service.client.schedules()] == ["nightly"]

    monkeypatch.chdir(tmp_path)
    exec(blocks("http.md", "python")[0].replace(":8420", f":{service.port}"), {"token": TOKEN})
    assert "100.0\n3 'Norway'\n" in capsys.readouterr().out


def test_the_settings_and_submissions_in_the_manual_are_valid():
    settings = [merge_settings(tomllib.loads(text)) for page in PAGES[1:] for text in blocks(page.name, "toml")]
    lines = blocks("http.md", "json")[0].splitlines()
    assert len(settings) >= 4
    assert [msgspec.json.decode(line, type=Submission).job for line in lines] == ["Geocode", "AppendToName"]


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
    assert documented == {name: body.__struct_encode_fields__ for name, body in BODY_TYPES.items()}


def test_every_setting_and_option_is_in_the_manual():
    for fields, page in [(Settings.__struct_fields__, "settings.md"), (Options.__struct_fields__, "options.md")]:
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in fields if f"`{name}`" not in text and f"`[{name}]`" not in text] == []
