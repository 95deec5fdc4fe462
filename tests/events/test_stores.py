"""The tests that the SQLite store and the PostgreSQL store must both pass."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from hashlib import sha256

import anyio
import pytest

from batchwright_events import bodies as e
from batchwright_events.event import GENESIS, Draft, Head, LedgerError, LedgerInUse, LedgerUnreachable, seal
from batchwright_events.postgres import schema
from batchwright_events.postgres.election import open_shared
from batchwright_events.sqlite import open_reader, open_writer
from batchwright_events.store import FORMAT, Commit, Erasure

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sqlite", "postgres"])
def stores(request, tmp_path):
    """Return a function that opens a writer and a reader on the same ledger."""
    url = request.param == "postgres" and request.getfixturevalue("postgres").url

    @asynccontextmanager
    async def both():
        if url:
            async with open_shared(url, create=True) as shared, shared.lead(None, wait=False) as writer:
                yield writer, shared.reader
        else:
            async with (
                open_writer(tmp_path / "ledger.sqlite") as writer,
                open_reader(tmp_path / "ledger.sqlite") as reader,
            ):
                yield writer, reader

    return both


def log_of(*jobs, head=GENESIS):
    """Return a commit with one event for each job id. An event with a job has a payload, and one with None has not."""
    commit = Commit()
    for job in jobs:
        draft = Draft(job, e.InputCorrected(1) if job else e.TokenRevoked("ü"), b"\0payload" if job else None)
        _, entry = seal(head, draft, datetime(2026, 1, 1, tzinfo=UTC), "actor")
        head = Head(entry.position, entry.hash)
        commit.entries.append(entry)
        commit.payloads += [(entry.position, draft.payload)] if job else []
    return commit


async def test_what_is_committed_comes_back_also_after_opening_it_again(stores):
    commit = log_of("a", None, "b", "a")
    first, second, third, fourth = commit.entries
    async with stores() as (writer, reader):
        assert await reader.head() == GENESIS
        await writer.commit(commit)
    async with stores() as (_, reader):
        assert await reader.head() == (4, fourth.hash)
        assert (await reader.entries(1, 2), await reader.entries(0, 9, "a")) == ([second, third], [first, fourth])
        assert (await reader.entries_at([3, 1, 9]), await reader.entries_at([])) == ([first, third], [])
        assert (await reader.latest(first.type), await reader.latest("none"), await reader.entries(0, 9, "\0")) == (
            fourth,
            None,
            [],
        )
        assert (await reader.payload(1), await reader.payload(2), await reader.damage()) == (b"\0payload", None, [])
        assert await reader.payloads([1, 2]) == {1: b"\0payload"}


async def test_rows_are_put_replaced_deleted_and_read_in_order(stores):
    keys = [
        ("t", "Z", 0),
        ("t", "a", 1),
        ("t", "a", 2),
        ("t", "a", 10),
        ("t", "a\0b", 0),
        ("t", "é", 0),
        ("t_u", "", 0),
        ("ta", "", 0),
    ]
    async with stores() as (writer, reader):
        await writer.commit(Commit(rows=dict.fromkeys([*reversed(keys), ("t", "a", 3), ("t", "old", 1)], b"old")))
        await writer.commit(Commit(dropped=[("t", "old")], rows={("t", "a", 2): b"new", ("t", "a", 3): None}))
        assert await reader.rows("t", "a", [2, 3]) == {2: b"new"}
        assert list(await reader.scan("t", "a", 1, 9)) == [2, 10]
        assert list(await reader.scan("t", "a", None, 2, descending=True)) == [10, 2]
        assert (list(await reader.all_rows(("", "", -1), 99)), list(await reader.all_rows(keys[2], 2))) == (
            keys,
            keys[3:5],
        )
        await writer.clear_rows()
        assert await reader.all_rows(("", "", -1), 99) == {}


async def test_erasing_forgetting_and_cutting(stores):
    commit = log_of(None, "a", "b", "a", "b")
    async with stores() as (writer, reader):
        await writer.commit(commit)
        await writer.commit(Commit(erasures=[Erasure("a", 1, 3)], forgotten=["b"], cut=1))
        assert [await reader.payload(position) is not None for position in (2, 3, 4)] == [False, True, True]
        kept, forgotten, *_ = await reader.entries(0, 9)
        assert kept == commit.entries[1]
        assert forgotten == commit.entries[2]._replace(data=None, data_hash=sha256(commit.entries[2].data).digest())


async def test_a_commit_that_fails_leaves_nothing(stores):
    async with stores() as (writer, reader):
        await writer.commit(log_of("a"))
        clash = log_of("b", head=await reader.head())
        clash.payloads.append((1, b"again"))
        with pytest.raises(LedgerError):
            await writer.commit(clash)
        assert (await reader.head()).position == 1
        await writer.commit(log_of("b", head=await reader.head()))


async def test_a_snapshot_does_not_move_and_there_is_one_writer(stores):
    async with stores() as (writer, reader):
        async with reader.snapshot():
            assert await reader.head() == GENESIS
            await writer.commit(log_of("a"))
            assert await reader.head() == GENESIS
        assert await reader.head() != GENESIS
        with pytest.raises(LedgerInUse):
            await stores().__aenter__()
        with pytest.raises(LedgerError):
            await reader.commit(log_of("b", head=await reader.head()))


async def test_a_writer_of_an_earlier_term_is_fenced_out(postgres):
    async with open_shared(postgres.url, create=True) as shared, shared.lead(None, wait=False) as writer:
        postgres.execute("UPDATE batchwright.ledger SET term = term + 1")
        with pytest.raises(LedgerUnreachable, match="another instance leads"):
            await writer.commit(log_of("a"))
        assert await shared.reader.head() == GENESIS


async def test_migrations_run_once_in_order_and_a_newer_ledger_is_refused(postgres, monkeypatch):
    async def start():
        async with open_shared(postgres.url, create=True):
            pass

    assert len(schema.MIGRATIONS) == FORMAT
    await start()
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "ALTER TABLE batchwright.events ADD extra int"])
        async with anyio.create_task_group() as instances:
            for _ in range(3):
                instances.start_soon(start)
    with pytest.raises(LedgerError, match=f"has format {FORMAT + 1}"):
        await start()
