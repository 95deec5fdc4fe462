import io
import json
import random
import shutil
import sqlite3
from contextlib import closing

import anyio
import pytest

from batchwright_events.export import Damaged, load
from batchwright_events.sqlite import open_scratch
from batchwright_projections.verification import verify
from tests.support.services import ROOT, Local, command, verified


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Return a folder whose ledger holds two ended jobs."""
    folder = tmp_path_factory.mktemp("original")
    with closing(Local(folder / ".batchwright")) as service:
        for _ in range(2):
            service.run("Echo", records=["ok", "fail", "skip", "ü"], batch_size=2)
    return folder


@pytest.fixture(scope="module")
def exported(original):
    """Return the export of the whole ledger under "", and that of the second job under "2"."""
    return {job: command("export", *job, cwd=original).stdout.encode() for job in ("", "2")}


@pytest.fixture
def folder(original, tmp_path):
    """Return a copy of the original data folder, which a test may damage."""
    return shutil.copytree(original / ".batchwright", tmp_path / ".batchwright")


def tamper(folder, script):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
        ledger.executescript(script)


@pytest.mark.parametrize(
    ("script", "position"),
    [
        ("UPDATE events SET data = replace(data, 'Echo', 'Ecco') WHERE position = 2", 2),
        ("UPDATE events SET actor = 'admim' WHERE position = 5", 5),
        ("UPDATE events SET at = replace(at, 'T', ' ') WHERE position = 6", 6),
        ("UPDATE events SET job = 'JOB-000002' WHERE position = 7", 7),
        ("UPDATE events SET type = 'ledger.pruned' WHERE position = 7", 7),
        ("UPDATE events SET hash = zeroblob(32) WHERE position = 8", 8),
        ("UPDATE events SET data = NULL WHERE position = 8", 8),
        ("UPDATE payloads SET data = data || 'x' WHERE position = 3", 3),
        ("DELETE FROM payloads WHERE position = 3", 3),
        ("DELETE FROM events WHERE position = 9", 9),
        ("DELETE FROM events WHERE position = 1", 1),
        (
            "UPDATE events SET position = -position WHERE position IN (9, 10); "
            "UPDATE events SET position = 19 + position WHERE position < 0",
            9,
        ),
        (
            "UPDATE events SET position = -position WHERE position > 9; "
            "UPDATE events SET position = 1 - position WHERE position < 0;"
            "INSERT INTO events SELECT 10, job, type, at, actor, data, payload_hash, hash, NULL "
            "FROM events WHERE position = 9",
            10,
        ),
    ],
)
def test_any_change_to_the_store_is_named_by_its_position(folder, script, position):
    tamper(folder, script)
    assert f"position {position} " in verified(folder).problems[0]


def test_an_earlier_head_exposes_a_log_that_was_cut_short(folder, tmp_path):
    head = json.loads(command("verify", "--json", cwd=tmp_path).stdout)["head"]
    assert command("verify", "--head", head, cwd=tmp_path).returncode == 0
    tamper(folder, "DELETE FROM events WHERE job = 'JOB-000002'")
    assert "JOB-000002" in " ".join(verified(folder).problems)
    command("rebuild", cwd=tmp_path)
    assert verified(folder).problems == []
    exposed = command("verify", "--head", head, cwd=tmp_path)
    assert (exposed.returncode, "cut short" in exposed.stdout) == (1, True)


def problems_in(export):
    async def check():
        async with open_scratch() as store:
            try:
                return (await verify(store, export=await load(io.BytesIO(export), store))).problems
            except Damaged as damage:
                return [str(damage)]

    return anyio.run(check)


@pytest.mark.parametrize("job", ["", "2"])
def test_any_change_to_an_export_is_found_and_placed(exported, job):
    export, rng = exported[job], random.Random(1)
    lines = export.splitlines(keepends=True)
    assert problems_in(export) == problems_in(export.replace(b"\n", b"\r\n")) == []
    damaged = []
    for place in rng.sample(range(len(export) - 1), 150):
        damaged.append(export[:place] + bytes([export[place] ^ rng.choice([1, 2, 32])]) + export[place + 1 :])
    for n in range(len(lines)):
        damaged += [b"".join(lines[:n] + lines[n + 1 :]), b"".join(lines[: n + 1] + lines[n:])]
        damaged += [b"".join([*lines[: n - 1], lines[n], lines[n - 1], *lines[n + 1 :]])] if n else []
    for each in damaged:
        assert any("position" in problem or "Line" in problem for problem in problems_in(each))


def test_the_hash_rule_in_the_docs_is_the_one_in_use(exported):
    page = (ROOT / "docs/how-to/audit-a-job.md").read_text()
    exec(page.partition("```python\n")[2].partition("```")[0], names := {})
    assert names["check"](io.BytesIO(exported[""])) == json.loads(exported[""].splitlines()[-1])["hash"]


def test_an_export_stands_alone(exported, original, tmp_path):
    for job, export in exported.items():
        (tmp_path / "export.jsonl").write_bytes(export)
        checked = command("verify", "--file", "export.jsonl", cwd=tmp_path)
        assert (checked.returncode, "cannot show" in checked.stdout) == (0, bool(job))
        replayed = command("replay", 2, "--file", "export.jsonl", "--json", cwd=tmp_path)
        assert replayed.stdout == command("status", 2, "--json", cwd=original).stdout != ""
    assert '"input": "fail"' in command("replay", 2, "--request", 2, "--file", "export.jsonl", cwd=tmp_path).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["export.jsonl"]
    assert problems_in(command("export", "--no-payloads", cwd=original).stdout.encode()) == []


def test_verify_works_while_a_stateful_job_runs(local, sqlite):
    service = local(db=sqlite.with_items(4_000))
    id = service.client.submit("Tally", batch_size=10).id
    while not service.client.job(id).ended_at:
        assert verified(service.folder).problems == []


def test_payloads_that_were_erased_for_different_reasons_are_all_explained(service, client):
    client.wait(client.resume(service.run("Halfway").id).id)
    assert verified(service.folder).problems == []


def test_an_index_that_hides_an_event_is_found(folder):
    index = "UPDATE sqlite_master SET sql = 'CREATE INDEX events_by_job ON events ({})' WHERE name = 'events_by_job'"
    tamper(folder, f"PRAGMA writable_schema = ON; {index.format('actor')}")
    assert "events_by_job" in verified(folder).problems[0]


def test_a_rebuild_that_meets_damage_leaves_the_views_as_they_were(folder, tmp_path):
    tamper(folder, "UPDATE events SET data = '{}' WHERE position = 2")
    assert (command("rebuild", cwd=tmp_path).returncode, "JOB-000002" in command("jobs", cwd=tmp_path).stdout) == (
        2,
        True,
    )
