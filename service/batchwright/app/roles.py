"""The roles that an instance can have. Its role decides what becomes of a command.

- A *leader* writes the ledger, and runs the jobs.
- A *follower* reads a PostgreSQL ledger that another instance leads. The HTTP API passes its commands on to the leader.
- A *read-only* instance answers questions about a ledger, for a command such as `batchwright status`.

An instance on a SQLite ledger is *starting* for a moment before it leads.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from batchwright.engine.state import Command
from batchwright.refusal import Unavailable
from batchwright.runtime.commit_loop import CommitLoop
from batchwright.supervisor.pool import Workers
from batchwright_events.event import Event, LedgerError

if TYPE_CHECKING:
    from batchwright_events.postgres.election import SharedLedger


class Role:
    """The base of all roles. Its defaults are those of an instance that does not lead."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    @property
    def workers(self) -> Workers:
        """The local workers, which validate submissions and read files."""
        return self._workers

    @property
    def ledger_fault(self) -> str | None:
        """The reason why this instance's last commit failed, or None if it did not."""
        return None

    async def wait_until_started(self) -> None:
        """Wait until it is settled whether this instance takes commands."""

    def on_replaced(self) -> None:
        """React to the instance taking on another role."""

    async def has_leader(self) -> bool:
        return False

    async def execute(self, command: Command, actor: str) -> list[Event]:
        raise _not_leading()

    def may_run(self, job: str) -> bool:
        """Tell whether the job goes on by itself. A foreground command runs only the jobs that it has allowed."""
        return True

    def allow_to_run(self, job: str) -> None:
        raise _not_leading()


class ReadOnly(Role):
    def __init__(self) -> None:
        """Take no workers, since this role runs no job code."""

    @property
    def workers(self) -> Workers:
        raise Unavailable("No service is running on this data folder. Start one with `batchwright serve`.")


class Starting(Role):
    """The role before an instance leads. The HTTP server already answers, so commands wait and are not refused."""

    def __init__(self, workers: Workers) -> None:
        super().__init__(workers)
        self._has_started = anyio.Event()

    async def wait_until_started(self) -> None:
        await self._has_started.wait()

    def on_replaced(self) -> None:
        self._has_started.set()


class Follower(Role):
    """The role while another instance leads. `own_url` is where the others can reach this one if it is elected."""

    def __init__(self, workers: Workers, ledger: "SharedLedger", own_url: str | None) -> None:
        super().__init__(workers)
        self.ledger, self.own_url = ledger, own_url

    async def has_leader(self) -> bool:
        return bool(await self.ledger.leader())

    async def leader_url(self) -> str | None:
        """Return where to pass commands on to, or None while no other instance is known to lead."""
        with suppress(LedgerError):
            if (url := await self.ledger.leader()) != self.own_url:
                return url
        return None


class Leader(Role):
    def __init__(self, workers: Workers, loop: CommitLoop) -> None:
        super().__init__(workers)
        self._loop = loop

    @property
    def ledger_fault(self) -> str | None:
        return self._loop.fault

    async def has_leader(self) -> bool:
        return True

    async def execute(self, command: Command, actor: str) -> list[Event]:
        return await self._loop.execute(command, actor)

    def may_run(self, job: str) -> bool:
        return self._loop.state.may_run(job)

    def allow_to_run(self, job: str) -> None:
        self._loop.allow_to_run(job)


def _not_leading() -> Unavailable:
    return Unavailable("This instance does not write the ledger just now. Try again.", "no_leader")
