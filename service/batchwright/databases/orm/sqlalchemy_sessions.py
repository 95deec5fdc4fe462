"""The SQLAlchemy sessions that job code gets as `ctx.db.session` and `ctx.db.async_session`."""

from typing import Protocol

import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from batchwright.databases.transaction import Transaction


class Lender(Protocol):
    @property
    def connection(self) -> sqlalchemy.Connection:
        """Open the database's transaction, and return a SQLAlchemy connection on it."""


def session_of(transaction: Transaction, name: str, lender: Lender) -> Session:
    return Session(lender.connection)


def as_async(session: Session) -> AsyncSession:
    return AsyncSession(sync_session_class=lambda **_: session)  # type: ignore[arg-type]
