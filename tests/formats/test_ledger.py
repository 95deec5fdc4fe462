"""What a release has stored must open in every later one. The files of a released format are never written again."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import anyio
import msgspec
import pytest

from batchwright.databases.records import read_row_of
from batchwright.databases.stored import Restorer
from batchwright_events import values
from batchwright_events.bodies import BODY_TYPES
from batchwright_events.sqlite import open_writer
from batchwright_events.store import FORMAT
from batchwright_events.types import RowLayout
from batchwright_projections.replay import rebuild
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.requests import RequestFilter
from tests.support.services import JOBS, command, verified

FORMATS = Path(__file__).parent
EXPECTED = json.loads((FORMATS / "1/views.json").read_text())
for _job in EXPECTED["jobs"]:
    (_job["dry_run"] or {}).pop("caveat", None)  # This fixed text was never stored, and views no longer have it.
    del _job["rate"]  # It is worked out from the events, and now leaves out pauses and waits.


def includes(found, expected):
    """A view may gain fields."""
    if isinstance(expected, dict):
        return all(includes(found[name], value) for name, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(includes, found, expected))
    return found == expected


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / ".batchwright").mkdir()
    shutil.copy(FORMATS / "1/ledger.sqlite", folder / "ledger.sqlite")
    return folder


def test_a_ledger_of_format_1_with_every_type_of_event_replays_to_the_same_views(folder):
    async def replay():
        async with open_writer(folder / "ledger.sqlite") as store:
            await rebuild(store)
            reader = Reader(store)
            jobs = (await reader.jobs({}, None, 100)).items
            requests = {job.id: (await reader.requests(job.id, RequestFilter(), 0, 100)).items for job in jobs}
            return {entry.type for entry in await store.entries(0, 10_000) if entry.data}, jobs, requests

    types, jobs, requests = anyio.run(replay)
    assert len(types) == 38  # Format 1 has this many.
    assert types <= set(BODY_TYPES)
    assert includes(json.loads(msgspec.json.encode([jobs, requests])), [EXPECTED["jobs"], EXPECTED["requests"]])
    assert (verified(folder).problems, verified(folder).head) == ([], EXPECTED["head"])


def test_an_export_of_format_1_verifies(tmp_path):
    assert EXPECTED["head"] in command("verify", "--file", FORMATS / "1/export.jsonl", cwd=tmp_path).stdout


def test_a_ledger_from_a_newer_version_is_refused_by_name(service, tmp_path):
    service.stop()
    with closing(sqlite3.connect(service.folder / "ledger.sqlite")) as ledger:
        ledger.execute(f"PRAGMA user_version = {FORMAT + 1}")
        assert f"has format {FORMAT + 1}" in command("serve", JOBS, "--port", 0, cwd=tmp_path).stderr
        ledger.execute(f"PRAGMA user_version = {FORMAT}")


def test_the_notes_beside_a_stored_row_of_format_2_are_restored():
    stored = bytes.fromhex(
        "c7491d9283a2696401a3646f63c0a6706572696f64c71a1d92d619931e000093a8706f737467726573cd04a2a5"
        "31206d6f6e930081a3646f6393a8706f737467726573cd0edaa46e756c6c90"
    )
    layout = RowLayout("default", ["id", "doc", "period"], [("t", "id", "/0"), None, None])
    row = Restorer([layout]).decode(stored)
    assert row == values.decode(stored) == {"id": 1, "doc": None, "period": timedelta(days=30)}
    assert [cell.text for cell in read_row_of(row)[1][1:]] == ["null", "1 mon"]
