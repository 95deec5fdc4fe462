"""Connections that a test lends to the job that it runs, so that the job works inside the test's own transaction.

Each transaction of the job is then a savepoint on that connection, and the transactions take turns.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from batchwright.databases.dialect import Connection, ConnectionOptions
from batchwright.databases.pool import Pool
from batchwright.databases.types import Address


class _Loan:
    """A test's connection, which one thread holds at a time."""

    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self._changed, self._holder, self._depth = threading.Condition(), 0, 0

    def take_turn(self) -> None:
        """Wait for the connection. Its holder may take it again, as it does to validate a job that it submits."""
        with self._changed:
            self._changed.wait_for(lambda: not self._depth or self._holder == threading.get_ident())
            self._holder, self._depth = threading.get_ident(), self._depth + 1

    def end_turn(self) -> None:
        with self._changed:
            self._depth -= 1
            self._changed.notify_all()


_loans: dict[str, _Loan] = {}


@contextmanager
def lending(address: Address, driver: Any) -> Iterator[None]:
    """Have the workers in this process use the driver's connection for this address, for the length of the block."""
    _loans[address.identity] = _Loan(driver)
    try:
        yield
    finally:
        _loans.pop(address.identity, None)


def pool_for(name: str, address: Address, options: ConnectionOptions) -> Pool:
    """Return a pool for the database, which uses a test's connection if one is lent for this address."""
    loan = _loans.get(address.identity)
    return _BorrowingPool(name, address, options, loan) if loan else Pool(name, address, options)


class _BorrowingPool(Pool):
    def __init__(self, name: str, address: Address, options: ConnectionOptions, loan: _Loan) -> None:
        super().__init__(name, address, options)
        self._loan = loan
        self._borrowed = import_module(f"batchwright.databases.dialects.{address.dialect}.borrowed").BorrowedConnection

    def take(self, job: str = "", *, is_holding: bool = False) -> Connection:
        self._loan.take_turn()
        try:
            connection: Connection = self._borrowed(self.dialect, self.address, self.options, self._loan.driver)
        except BaseException:
            self._loan.end_turn()
            raise
        return connection

    def give_back(self, connection: Connection) -> None:
        try:
            connection.rollback()
            connection.close()
        finally:
            self._loan.end_turn()
