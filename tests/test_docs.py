"""The docs' examples are run: blocks with a title are saved as files, and `console` blocks are typed in."""

import os
import re
import shutil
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

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TYPED = [page for page in PAGES if "```console" in page.read_text()]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
# A command exits with 1 when it shows a job that has not succeeded.
NO_SUCCESS = re.compile(r"/ Errors|  Paused$", re.MULTILINE)

# Where the sqlite3 shell is not installed, this shell function runs one statement and prints its rows in the same way.
SQLITE_STAND_IN = """sqlite3() { python -c '
import sqlite3, sys
for row in sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2]):
    print(*row, sep="|")
' "$@"; }
"""


def page_id(page):
    return page.relative_to(ROOT).as_posix()


def type_in(line, folder):
    if not shutil.which("sqlite3"):
        line = SQLITE_STAND_IN + line
    path = os.pathsep.join([str(Path(sys.executable).parent), ENVIRONMENT["PATH"]])
    return subprocess.run(
        line, shell=True, cwd=folder, env=ENVIRONMENT | {"PATH": path}, capture_output=True, text=True
    )


def blocks(page, kind):
    return [text for found, _, text in BLOCK.findall((DOCS / page).read_text()) if found == kind]


def block_with(words, page, kind):
    return next(text for text in blocks(page, kind) if words in text)


def follow(page, folder):
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (folder / title).write_text(text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if kind == "console" else ():
            line, *shown = step.splitlines()
            done = type_in(line, folder)
            assert done.returncode == bool(NO_SUCCESS.search(step)), done.stdout + done.stderr
            for expected in shown:
                assert expected.startswith("  time") or expected.partition("…")[0] in done.stdout


@pytest.mark.parametrize("page", [page for page in TYPED if page.name != "tutorial.md"], ids=page_id)
@pytest.mark.slow
def test_the_examples_do_what_they_show(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.slow
def test_the_tutorial_and_the_examples_that_go_on_from_it(process, tmp_path, monkeypatch, capsys):
    follow(DOCS / "tutorial.md", tmp_path)
    service = process(jobs=[tmp_path / "jobs.py", ROOT / "examples/account_tiers.py"])
    (tmp_path / ".batchwright/token").write_text(TOKEN)
    scripts = [
        block_with("curl", "tutorial.md", "sh"),
        block_with("schedule create", "how-to/schedule-jobs.md", "sh"),
        block_with("token create", "how-to/deploy.md", "sh"),
    ]
    done = type_in("\n".join(["set -e", *scripts]).replace(":8420", f":{service.port}"), tmp_path)
    assert done.returncode == 0, done.stderr
    assert '"status":"Completed"' in done.stdout
    assert "KeyError" in done.stdout
    assert [schedule.name for schedule in service.client.schedules()] == ["nightly"]

    monkeypatch.chdir(tmp_path)
    exec(block_with("Client(", "reference/http.md", "python").replace(":8420", f":{service.port}"), {"token": TOKEN})
    assert "100.0\n3 'Norway'\n" in capsys.readouterr().out


def test_the_settings_and_submissions_in_the_manual_are_valid():
    settings = [merge_settings(tomllib.loads(text)) for page in PAGES[1:] for text in blocks(page, "toml")]
    lines = block_with('"Geocode"', "reference/http.md", "json").splitlines()
    assert len(settings) >= 4
    assert [msgspec.json.decode(line, type=Submission).job for line in lines] == ["Geocode", "AppendToName"]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ]


def test_the_event_reference_has_every_type_with_its_fields():
    rows = re.findall(r"^\| `([a-z_.]+)` \|.*\|(.*)\|$", (DOCS / "reference/events.md").read_text(), re.MULTILINE)
    documented = {name: tuple(re.findall(r"`(\w+)`", fields)) for name, fields in rows}
    assert documented == {name: body.__struct_encode_fields__ for name, body in BODY_TYPES.items()}


def test_every_setting_and_option_is_in_the_manual():
    for fields, page in [(Settings.__struct_fields__, "settings.md"), (Options.__struct_fields__, "options.md")]:
        text = (DOCS / "reference" / page).read_text()
        assert [name for name in fields if f"`{name}`" not in text and f"`[{name}]`" not in text] == []
