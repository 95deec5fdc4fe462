"""One running instance of the service: its ledger, its settings, and the role in which it takes commands."""

from collections.abc import Iterator
from contextlib import contextmanager

from batchwright.app.folder import Folder
from batchwright.app.roles import Role
from batchwright.engine.state import Command
from batchwright.refusal import Unavailable
from batchwright.runtime.clock import Clock
from batchwright.runtime.feeds import Feeds
from batchwright.settings import Settings
from batchwright_events.event import Event
from batchwright_events.store import Store
from batchwright_projections.views.jobs import job_view
from batchwright_projections.views.reader import Reader
from batchwright_projections.views.types import JobView


class Instance:
    def __init__(self, settings: Settings, store: Store, clock: Clock, admin_token: str, role: Role) -> None:
        self.settings, self.folder, self.store, self.clock = settings, Folder(settings.data_dir), store, clock
        self.feeds, self.admin_token = Feeds(store), admin_token
        self._role, self._is_stopping = role, False

    @property
    def role(self) -> Role:
        return self._role

    @property
    def is_stopping(self) -> bool:
        return self._is_stopping

    @contextmanager
    def acting_as(self, role: Role) -> Iterator[None]:
        """Take on the role for the length of the block, and return to the previous role afterwards."""
        previous, self._role = self._role, role
        previous.on_replaced()
        try:
            yield
        finally:
            self._role = previous

    def stop_taking_commands(self) -> None:
        self._is_stopping = True

    async def execute(self, command: Command, actor: str) -> list[Event]:
        """Carry out a command, and return its events once they are durable."""
        await self._role.wait_until_started()
        if self._is_stopping:
            raise Unavailable("The service is stopping. Try again when it is back.", "stopping")
        return await self._role.execute(command, actor)

    def reader(self) -> Reader:
        return Reader(self.store)

    async def job(self, id: str) -> JobView:
        return job_view(await self.reader().job(id))
