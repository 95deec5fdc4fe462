"""The ledger in a SQLite file: one writer under a lock file, and any number of read-only readers."""

import fcntl
import json
import math
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

import aiosqlite
import anyio

from batchwright_events.event import GENESIS, Entry, Head, LedgerError, LedgerInUse
from batchwright_events.store import FORMAT, Commit, RowKey

# A backup has its own id, so that one that is copied into place by hand is refused.
_APPLICATION_ID, _BACKUP_ID = 0x42575254, 0x42574255
_TRUNCATE_RETRY_S = 5
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE events (
    position INTEGER PRIMARY KEY, job TEXT, type TEXT NOT NULL, at TEXT NOT NULL, actor TEXT NOT NULL,
    data BLOB, payload_hash BLOB, hash BLOB NOT NULL,
    data_hash BLOB  -- stands in for data that was erased
);
CREATE INDEX events_by_job ON events (job);
CREATE TABLE payloads (position INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE views (name TEXT NOT NULL, scope TEXT NOT NULL, number INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX views_by_key ON views (name, scope, number);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Editing an event by hand can turn a blob into text. The casts let `verify` report that event instead of crashing.
_BLOBS = ", ".join(f"CAST({column} AS BLOB)" for column in ("data", "payload_hash", "hash", "data_hash"))
_ENTRIES = f"SELECT position, job, type, at, actor, {_BLOBS} FROM events"
_WRITER_SETTINGS = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 67108864; PRAGMA busy_timeout = 200;
"""
_JOB_OF_PAYLOAD = "(SELECT job FROM events WHERE events.position = payloads.position)"
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class SqliteStore:
    """A ledger store in a SQLite file.

    Only one long-lived task may call `commit`, because cancelling an await does not withdraw its statement.
    """

    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection
        self._truncate_wal_at = math.inf

    async def head(self) -> Head:
        rows = await self._read("SELECT position, hash FROM events ORDER BY position DESC LIMIT 1")
        return Head(*rows[0]) if rows else GENESIS

    async def entries(self, after: int, limit: int, job: str | None = None) -> list[Entry]:
        of_job = "" if job is None else "AND job = :job"
        sql = f"{_ENTRIES} WHERE position > :after {of_job} ORDER BY position LIMIT :limit"
        return [Entry(*row) for row in await self._read(sql, {"after": after, "limit": limit, "job": job})]

    async def entries_at(self, positions: Sequence[int]) -> list[Entry]:
        sql = f"{_ENTRIES} WHERE position {_IN_LIST} ORDER BY position"
        return [Entry(*row) for row in await self._read(sql, [json.dumps(positions)])]

    async def latest(self, type: str) -> Entry | None:
        rows = await self._read(f"{_ENTRIES} WHERE type = ? ORDER BY position DESC LIMIT 1", [type])
        return Entry(*rows[0]) if rows else None

    async def payload(self, position: int) -> bytes | None:
        rows = await self._read("SELECT CAST(data AS BLOB) FROM payloads WHERE position = ?", [position])
        return rows[0][0] if rows else None

    async def payloads(self, positions: Sequence[int]) -> dict[int, bytes]:
        sql = f"SELECT position, CAST(data AS BLOB) FROM payloads WHERE position {_IN_LIST}"
        return dict(await self._read(sql, [json.dumps(positions)]))

    async def rows(self, table: str, scope: str, numbers: Sequence[int]) -> dict[int, bytes]:
        sql = f"SELECT number, data FROM views WHERE name = ? AND scope = ? AND number {_IN_LIST}"
        return dict(await self._read(sql, [table, scope, json.dumps(numbers)]))

    async def scan(
        self, table: str, scope: str, after: int | None, limit: int, *, descending: bool = False
    ) -> dict[int, bytes]:
        comparison, order, edge = ("<", "DESC", 2**62) if descending else (">", "ASC", -1)
        condition = f"name = ? AND scope = ? AND number {comparison} ?"
        sql = f"SELECT number, data FROM views WHERE {condition} ORDER BY 1 {order}"
        return dict(await self._read(f"{sql} LIMIT ?", [table, scope, edge if after is None else after, limit]))

    async def all_rows(self, after: RowKey, limit: int) -> dict[RowKey, bytes]:
        key = "name, scope, number"
        sql = f"SELECT {key}, CAST(data AS BLOB) FROM views WHERE ({key}) > (?, ?, ?) ORDER BY {key} LIMIT ?"
        return {row[:3]: row[3] for row in await self._read(sql, [*after, limit])}

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[None]:
        await self._read("BEGIN")
        try:
            yield
        finally:
            await self._connection.rollback()

    async def commit(self, commit: Commit) -> None:
        cut = [(commit.cut,)] if commit.cut else []
        await self._write(
            {
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)": commit.entries,
                "INSERT INTO payloads VALUES (?, ?)": commit.payloads,
                f"DELETE FROM payloads WHERE {_JOB_OF_PAYLOAD} IS ? AND position BETWEEN ? AND ?": commit.erasures,
                "DELETE FROM events WHERE position <= ?": cut,
                "UPDATE events SET data = NULL, data_hash = sha256(data) WHERE job = ? AND data IS NOT NULL": [
                    (job,) for job in commit.forgotten
                ],
                "DELETE FROM views WHERE name = ? AND scope = ?": commit.dropped,
                "INSERT INTO views VALUES (?, ?, ?, ?) ON CONFLICT (name, scope, number) DO UPDATE SET data = ?4": [
                    (*key, data) for key, data in commit.rows.items() if data is not None
                ],
                "DELETE FROM views WHERE name = ? AND scope = ? AND number = ?": [
                    key for key, data in commit.rows.items() if data is None
                ],
            }
        )
        if commit.is_pruning or time.monotonic() > self._truncate_wal_at:
            await self._truncate_wal()

    async def damage(self) -> list[str]:
        found = [row for table in ("events", "views") for row in await self._read(f"PRAGMA integrity_check({table})")]
        return [text for (text,) in found if text != "ok"]

    async def clear_rows(self) -> None:
        await self._write({"DELETE FROM views": [()]})

    async def copy_to(self, path: Path, *, as_backup: bool) -> None:
        """Copy the ledger, as it is at one moment, into a file that is empty or does not exist."""
        try:
            await self._connection.execute("VACUUM INTO ?", [str(path)])
            async with aiosqlite.connect(path) as copy:
                await copy.execute(f"PRAGMA application_id = {_BACKUP_ID if as_backup else _APPLICATION_ID}")
        except sqlite3.Error as error:
            raise LedgerError(f"The ledger cannot be copied to {path.parent}: {error}.") from error

    async def _truncate_wal(self) -> None:
        """Empty the write-ahead log, so that erased data does not stay in it.

        If a reader prevents that, a later commit tries again.
        """
        self._truncate_wal_at = time.monotonic() + _TRUNCATE_RETRY_S
        with suppress(LedgerError):
            [(is_busy, _, _)] = await self._read("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                self._truncate_wal_at = math.inf

    async def _write(self, statements: dict[str, Sequence[Sequence[Any]]]) -> None:
        """Run each statement once for each of its rows of parameters, all in one transaction."""
        try:
            for sql, rows in statements.items():
                if rows:
                    await self._connection.executemany(sql, rows)
            await self._connection.commit()
        except sqlite3.Error as error:
            await self._connection.rollback()
            raise LedgerError(f"The ledger cannot be written: {error}.") from error

    async def _read(self, sql: str, params: Any = ()) -> list[Any]:
        # One call fetches everything, because a half-read cursor would stop the WAL from being checkpointed.
        try:
            return list(await self._connection.execute_fetchall(sql, params))
        except sqlite3.Error as error:
            raise LedgerError(f"The ledger cannot be read: {error}.") from error


@asynccontextmanager
async def open_writer(path: Path) -> AsyncIterator[SqliteStore]:
    with writer_lock(path):
        async with _connect(path, "rwc") as connection:
            yield SqliteStore(connection)


@asynccontextmanager
async def open_reader(path: Path) -> AsyncIterator[SqliteStore]:
    async with _connect(path, "ro") as connection:
        yield SqliteStore(connection)


@asynccontextmanager
async def open_backup(path: Path) -> AsyncIterator[SqliteStore]:
    """Open a backup, or a plain copy of a ledger, for reading."""
    async with _connect(path, "ro", allow_backup=True) as connection:
        yield SqliteStore(connection)


@asynccontextmanager
async def open_scratch() -> AsyncIterator[SqliteStore]:
    """Open a temporary store on disk, for replays that make more rows than memory should hold."""
    async with aiosqlite.connect("") as connection:
        await connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; {_SCHEMA}")
        yield SqliteStore(connection)


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def has_writer(path: Path) -> bool:
    """Return whether some process holds the writer's lock on the ledger at `path`."""
    with suppress(FileNotFoundError), path.with_suffix(".lock").open() as lock:
        return not _try_lock(lock, fcntl.LOCK_SH)
    return False


def _try_lock(file: IO[str], kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def writer_lock(path: Path) -> Iterator[None]:
    """Hold the lock file that makes this process the only writer. Raise LedgerInUse if another process has it."""
    with path.with_suffix(".lock").open("a+") as lock:
        gives_up_at = time.monotonic() + 0.3  # Wait a little, since `has_writer` holds the lock for a moment.
        while not _try_lock(lock, fcntl.LOCK_EX):
            if time.monotonic() > gives_up_at:
                lock.seek(0)
                raise LedgerInUse(
                    f"The data folder {path.parent} is in use by process {lock.read().strip()}. "
                    "Stop it, send it the work with `batchwright submit`, or choose another --data-dir."
                )
            time.sleep(0.02)
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        yield


@asynccontextmanager
async def _connect(path: Path, mode: str, *, allow_backup: bool = False) -> AsyncIterator[aiosqlite.Connection]:
    connection = aiosqlite.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, isolation_level="IMMEDIATE")
    try:
        try:
            await connection
            await _set_up(connection, path, writer=mode != "ro", allow_backup=allow_backup)
        except sqlite3.Error as error:
            raise LedgerError(f"The ledger {path} cannot be opened: {error}.") from error
        yield connection
    finally:
        with anyio.CancelScope(shield=True):  # An open connection's thread would keep the process alive.
            await connection.close()


async def _set_up(connection: aiosqlite.Connection, path: Path, *, writer: bool, allow_backup: bool) -> None:
    """Check that the file is a ledger that this version can read. For a writer, also create or upgrade it."""
    [(application, version, tables)] = await connection.execute_fetchall(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    )
    if application == _BACKUP_ID and not allow_backup:
        raise LedgerError(f"{path} is a backup. Move it away, and put it in place with `batchwright restore`.")
    if application not in (_APPLICATION_ID, _BACKUP_ID) and (tables or not writer):
        raise LedgerError(f"{path} is not a Batchwright ledger.")
    if version > FORMAT:
        raise LedgerError(
            f"The ledger {path} has format {version}, and this version of Batchwright reads up to format {FORMAT}. "
            "Upgrade Batchwright."
        )
    if writer:
        await connection.create_function("sha256", 1, lambda data: sha256(data).digest(), deterministic=True)
        await connection.executescript(_WRITER_SETTINGS)
        if not tables:
            await connection.executescript(_SCHEMA)
        elif version < FORMAT:
            # The tables are the same, but an older version could not read what is stored from now on.
            await connection.executescript(f"PRAGMA user_version = {FORMAT}")
