"""One unit of work across a job's databases: what it may write to, and its commit with a receipt."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from batchwright.authoring.errors import UsageError
from batchwright.databases import receipts
from batchwright.databases.pool import Pool
from batchwright.databases.session import ENDED, SAVEPOINT, Session
from batchwright_events.facts import Change


class Host(Protocol):
    """What a transaction needs from the attempt that it is part of."""

    dry_run: bool

    def pool(self, name: str) -> Pool: ...

    def charge(self, **amounts: float) -> None: ...

    def is_locked(self, pool: Pool) -> bool: ...

    def will_write(self, pool: Pool) -> None:
        """Raise if this phase may not write; else have the ledger record that the job writes there."""

    def would_write(
        self, table: str, counts: Mapping[str, int], changes: Sequence[Change] = (), spent_s: float = 0
    ) -> None:
        """Told of each write of a dry run."""

    def writable(self, rows: list[Any], key: list[str]) -> list[Any]:
        """The rows without those of failed records."""


class Transaction:
    def __init__(self, host: Host, *, read_only: bool = False) -> None:
        self._host: Host | None = host
        self.read_only = read_only
        self.sessions: dict[str, Session] = {}
        self.writer: Session | None = None
        self.trouble: BaseException | None = None
        self.in_request = False

    def session(self, name: str) -> Session:
        if name not in self.sessions:
            self.sessions[name] = Session(self, self.host.pool(name))
        return self.sessions[name]

    @property
    def holds_locks(self) -> bool:
        return any(session.open for session in self.sessions.values())

    @property
    def is_spoilt(self) -> bool:
        """By trouble, or because SQLite ended it, as it does on an error under ON CONFLICT ROLLBACK."""
        opened = [(each.dialect, each.open) for each in self.sessions.values() if each.open]
        is_gone = any(dialect == "sqlite" and not connection.raw.in_transaction for dialect, connection in opened)
        return is_gone or bool(self.trouble) or any(connection.trouble for _, connection in opened)

    def check(self) -> None:
        """Raise the trouble that the transaction met, even if job code caught it."""
        for holder in (self, *(session.open for session in self.sessions.values())):
            if holder and holder.trouble:
                raise holder.trouble

    def end_request(self, *, keep: bool) -> None:
        """Keep or undo what was done since `in_request` was set."""
        for session in self.sessions.values():
            if session.open and session.in_savepoint:
                if keep:
                    session.open.check_usable()
                else:
                    session.open.fetch(f"ROLLBACK TO {SAVEPOINT}")
                session.open.fetch(f"RELEASE {SAVEPOINT}")
                session.in_savepoint = False
        self.in_request = False

    def commit(self, receipt: Callable[[], receipts.Receipt]) -> bool:
        """Returns whether anything was written, and so whether there is a receipt."""
        self.check()
        for session in self.sessions.values():
            if session.open and not self.read_only:
                session.open.check_usable()
                if session is not self.writer and session.open.has_written():  # as through a function in a SELECT
                    session.become_writer()
        if not self.writer or not self.writer.open:
            return False
        receipts.write(self.writer.open, receipt())
        self.writer.open.commit()
        return True

    def rehearse_commit(self) -> None:
        """Raise what a commit would, as far as that can be known without one."""
        self.check()
        if self.writer and self.writer.open:
            self.writer.open.check_usable()
            if self.writer.dialect == "postgres":
                self.writer.open.fetch("SET CONSTRAINTS ALL IMMEDIATE")

    def close(self) -> None:
        """Roll back what is open. A later `session` begins afresh."""
        for session in self.sessions.values():
            session.release()
            session.ended = True
        self.sessions, self.writer, self.trouble = {}, None, None

    def end(self) -> None:
        self.close()
        self._host = None  # or the two would keep each other, and the chunk's records, until a full collection

    @property
    def host(self) -> Host:
        if self._host is None:
            raise UsageError(ENDED)
        return self._host
