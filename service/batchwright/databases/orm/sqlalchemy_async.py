"""The session that job code gets as `ctx.db.async_session`. Only this module needs greenlet.

It wraps `ctx.db.session`, so both hold the same instances. The driver is not asynchronous: a statement blocks the
worker thread's event loop, as those of `ctx.db` do, and an attribute can load lazily without an `await`.
"""

from typing import Any

from sqlalchemy.ext.asyncio import AsyncSession


class AsyncJobSession(AsyncSession):
    def __init__(self, session: Any) -> None:
        super().__init__(sync_session_class=lambda **_: session)  # type: ignore[arg-type]
        self._session = session

    async def exec(self, statement: Any, **options: Any) -> Any:
        """Run a statement as SQLModel's session does, which gives scalars for a select of one thing."""
        return self._session.exec(statement, **options)

    async def __aexit__(self, type_: Any, value: Any, traceback: Any) -> None:
        self._session.__exit__(type_, value, traceback)
