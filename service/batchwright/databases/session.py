"""One transaction's use of one database.

A session is in one of two states:

- *Open*: it has a connection with a transaction. On SQLite that holds the write lock. On PostgreSQL, REPEATABLE READ
  refuses to overwrite a row that has changed since it was read.
- *Not yet open*: each read is brief, and holds nothing afterwards. Opening repeats those reads, and if one then gives
  something else, the transaction runs again. This is for jobs that call out, and SQLite jobs that have yet to write.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from hashlib import blake2b

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Connection
from batchwright.databases.errors import SerializationConflict, WriteInRead
from batchwright.databases.history import History
from batchwright.databases.mode import TransactionMode
from batchwright.databases.participant import DriverLoan
from batchwright.databases.pool import Pool
from batchwright.databases.recording.change_recorder import ChangeRecorder
from batchwright.databases.recording.recorder import Recorder
from batchwright.databases.repeatable import repeatable
from batchwright.databases.sql import Effect, Parsed, Statement
from batchwright.databases.types import Result

Fetch = Callable[[Connection, Statement], Iterable[Result]]

_SAVEPOINT = "batchwright_request"
_QUERIES_KEPT = 1_000


class Session:
    """One transaction's connection to one database, and the reads to repeat when that connection is opened.

    `is_holding` tells whether the transaction has a connection to any database. `opens_early` says that even a read
    opens the session. `conflicts` are those that statements met here in earlier tries of the transaction.
    """

    recorder: Recorder  # A session has one once it is open.

    def __init__(
        self,
        pool: Pool,
        mode: TransactionMode,
        job: str,
        is_holding: Callable[[], bool],
        *,
        opens_early: bool,
        conflicts: list[SerializationConflict],
    ) -> None:
        self.pool, self.dialect, self.opens_early = pool, pool.dialect, opens_early
        self.connection: Connection | None = None
        self.bridge: DriverLoan | None = None
        self.history = History()
        self.statements: list[Parsed] = []  # Job code has run these, in the transaction that is open.
        self.is_rolled_back = False  # Job code has asked for a rollback, so nothing that it has done may be kept.
        self._mode, self._job, self._is_holding = mode, job, is_holding
        self._has_savepoint, self._conflicts = False, conflicts
        self._to_repeat: list[tuple[Statement, Fetch, bytes]] = []

    def open(self, *, wait: bool, in_request: bool) -> Connection:
        """Return the session's connection, beginning its transaction and the request's savepoint if needed."""
        if self.connection is None:
            self.connection = self.pool.take(self._job, is_holding=self._is_holding())
            self.recorder = Recorder(self.connection)
            if self._conflicts and not self._mode.is_read_only:
                self.connection.begin_after(self._conflicts, wait=wait)
            else:
                self.connection.begin(write=not self._mode.is_read_only, wait=wait)
            self._repeat_reads(self.connection)
            if self._mode.records_changes:
                self.connection.lent_to = self._job  # The observer may leave triggers on it.
                self.recorder = ChangeRecorder(self.connection, self.pool.name, self._mode)
        elif self.is_rolled_back or not self.connection.is_in_transaction:
            self.check_usable()  # Otherwise later statements would commit at once, with no receipt.
        if in_request and not self._has_savepoint:
            self.connection.defer(f"SAVEPOINT {_SAVEPOINT}")
            self._has_savepoint = True
            self.recorder.savepoint(_SAVEPOINT)
        return self.connection

    def note_no_rows(self) -> None:
        """Note that the last statement found no row, so that a FOR UPDATE in it is not taken for a lock."""
        if "for" in (last := self.statements[-1]).names:
            self.statements[-1] = last._replace(names=last.names - {"for"})

    def borrow(self) -> AbstractContextManager[Connection]:
        return self.pool.borrow(self._job, is_holding=self._is_holding())

    def read_briefly(self, statement: Statement, fetch: Fetch, *, is_long: bool, is_trusted: bool) -> Iterator[Result]:
        """Run a query on a borrowed connection, and keep a digest of its rows to check when the session opens.

        Raise WriteInRead, with nothing written, if the query turns out to write. A trusted query may draw from a
        sequence.
        """
        is_checked = not self._mode.is_read_only
        stable = repeatable(statement, self.dialect) if is_checked else statement
        digest, may_write = blake2b(), is_checked and is_trusted and statement.parsed.may_change_settings
        with self.borrow() as connection:
            # The version with constants runs first, so that an edit between the two reads is seen as a change.
            if stable is not statement:
                self._to_repeat.append((stable, fetch, _brief_digest(connection, stable, fetch, may_write)))
            if is_long and not is_checked:
                connection.begin(write=False)
            else:
                connection.begin_brief_read(may_write=may_write)
            for page in fetch(connection, statement):
                if is_checked and stable is statement:
                    digest.update(repr(page.rows).encode())
                yield page
            if may_write and stable is statement:
                _check_has_not_written(connection)
        if is_checked and stable is statement:
            self._to_repeat.append((statement, fetch, digest.digest()))

    def expect_read(self, query: Parsed, statement: Callable[[], Statement]) -> None:
        """Say what the next transaction will read first, if it is sure to begin as this one did."""
        is_plain = query.effect is Effect.READS and not query.may_change_settings
        if self.connection and is_plain and not (self._mode.is_optimistic or self._mode.records_changes):
            self.connection.expect_read(statement)

    def can_repeat(self, statement: Statement, fetch: Fetch, *, is_trusted: bool) -> bool:
        """Find out whether the query gives the same rows twice. A view or a function may hide a `now()` in it."""
        known, text = self.pool.is_repeatable, statement.parsed.text
        if (verdict := known.get(text)) is None:
            if len(known) > _QUERIES_KEPT:
                known.clear()
            stable, may_write = repeatable(statement, self.dialect), is_trusted and statement.parsed.may_change_settings
            with self.borrow() as connection:
                first, second = (_brief_digest(connection, stable, fetch, may_write) for _ in range(2))
                verdict = known[text] = first == second or second == _brief_digest(connection, stable, fetch, may_write)
        return verdict

    @property
    def is_aborted(self) -> bool:
        return self.is_rolled_back or (self.connection is not None and self.connection.is_aborted)

    def check_usable(self) -> None:
        """Raise UsageError if job code has rolled the transaction back, or has swallowed an error that aborted it."""
        if self.is_rolled_back:
            raise UsageError(
                "Job code cannot roll back the connection and go on: that would undo the other records' writes too. "
                "Raise, call ctx.fail for the record, or put what may fail in a savepoint (begin_nested)."
            )
        if self.connection and (self.connection.is_aborted or not self.connection.is_in_transaction):
            raise UsageError(
                "The database gave up the transaction after an error that job code caught. "
                "Let the error propagate, or call ctx.fail for its record."
            )

    def keep_request(self) -> None:
        """Release the current request's savepoint, keeping its writes."""
        if self.connection and self._has_savepoint:
            self.check_usable()
            self.connection.defer(f"RELEASE SAVEPOINT {_SAVEPOINT}")
            self.recorder.released(_SAVEPOINT)
            self._has_savepoint = False

    def undo_request(self) -> None:
        """Roll back to the current request's savepoint."""
        if self.bridge:
            self.bridge.forget_changes()
        if self.connection and self._has_savepoint:
            self.connection.roll_back_to(_SAVEPOINT)
            self.recorder.rolled_back_to(_SAVEPOINT)
            self.connection.defer(f"RELEASE SAVEPOINT {_SAVEPOINT}")
            self.recorder.released(_SAVEPOINT)
            self._has_savepoint = False
            if self.bridge:
                self.connection.prepare_to_lend()
        self.is_rolled_back = False

    def release(self) -> None:
        """Roll back what is open, and give the connection back."""
        connection, bridge = self.connection, self.bridge
        self.connection, self.bridge, self.statements = None, None, []
        self.opens_early = self._has_savepoint = self.is_rolled_back = False
        try:
            if bridge:
                bridge.close()
        finally:
            if connection:
                self.pool.give_back(connection)

    def _repeat_reads(self, connection: Connection) -> None:
        """Repeat the reads that were made before the session opened, and raise SerializationConflict if one differs."""
        for statement, fetch, digest in self._to_repeat:
            self.statements.append(statement.parsed)
            if _digest(fetch(connection, statement)) != digest:
                self.pool.is_repeatable.pop(statement.parsed.text, None)
                conflict = SerializationConflict("what it had read was different by the time it wrote")
                conflict.database = self.pool.address.identity
                raise conflict


def _brief_digest(connection: Connection, statement: Statement, fetch: Fetch, may_write: bool) -> bytes:
    """Run a query in a read of its own, and return a digest of its rows."""
    connection.begin_brief_read(may_write=may_write)
    digest = _digest(fetch(connection, statement))
    if may_write:
        _check_has_not_written(connection)
    connection.rollback()
    return digest


def _check_has_not_written(connection: Connection) -> None:
    """Raise WriteInRead if a function that the query called has written.

    The write is detected afterwards and not refused, since a function could catch the refusal and carry on.
    """
    if connection.has_written():
        raise WriteInRead("it calls a function that writes")


def _digest(pages: Iterable[Result]) -> bytes:
    digest = blake2b()
    for page in pages:
        digest.update(repr(page.rows).encode())
    return digest.digest()
