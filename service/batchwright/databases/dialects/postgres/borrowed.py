"""A test's own PostgreSQL connection, on which each transaction of a job is a savepoint."""

from typing import Any

import psycopg

from batchwright.databases.dialect import ConnectionOptions, Dialect
from batchwright.databases.dialects.postgres.connection import PostgresConnection
from batchwright.databases.dialects.postgres.driver import Cursor, Driver, SecondDriver
from batchwright.databases.types import Address, ReceiptRow

_SAVEPOINT = "batchwright_transaction"
_ROWS_WRITTEN = "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_xact_user_tables"


class _Driver(SecondDriver, Driver):
    pass


class BorrowedConnection(PostgresConnection):
    """The lender must be in a transaction. No receipt is kept, since a job in a test cannot outlive its process."""

    is_borrowed = True

    def __init__(
        self, dialect: Dialect, address: Address, options: ConnectionOptions, lent: psycopg.Connection[Any]
    ) -> None:
        self._lent, self._has_savepoint = lent, False
        super().__init__(dialect, address, options)

    def _connect(self) -> Driver:
        driver = _Driver.on(self._lent, None)
        assert isinstance(driver, Driver)
        driver.cursor_factory = Cursor
        return driver

    def begin(self, *, write: bool, wait: bool = True) -> None:
        self.defer(
            f"SAVEPOINT {_SAVEPOINT}", *self._settings, *([] if write else ["SET LOCAL transaction_read_only = on"])
        )
        self._is_read_only = not write
        self._has_savepoint, self._written_before = True, self.fetch(_ROWS_WRITTEN).rows

    def commit(self, receipt: ReceiptRow | None = None) -> None:
        # The check is undone, so that constraints stay deferred for the rest of the test.
        self.fetch(f"SAVEPOINT checked; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO checked; RELEASE {_SAVEPOINT}")
        self._has_savepoint = False
        self._forget_transaction()

    def rollback(self) -> None:
        if self._has_savepoint:
            self._has_savepoint = False
            self.fetch(f"ROLLBACK TO {_SAVEPOINT}; RELEASE {_SAVEPOINT}")
        self._forget_transaction()

    @property
    def is_in_transaction(self) -> bool:
        return self._has_savepoint

    def has_written(self) -> bool:
        return self.fetch(_ROWS_WRITTEN).rows != self._written_before

    def prepare_to_lend(self) -> None:
        """Set no trap for a COMMIT, since the test itself may commit later."""

    def close(self) -> None:
        """Leave the connection open for the test."""
