"""What is done about effects that job code has outside `ctx`: a dry run refuses them, and a real run warns of some.

`own_connections.py` and `own_calls.py` notice the effects. This guards against accidents, and is no sandbox.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

from batchwright.authoring.errors import NotUndoable, UsageError
from batchwright.databases.types import Address
from batchwright.protocol.messages import OWN_WRITE, Log
from batchwright.worker.importer import is_installed
from batchwright.worker.scope import JobScope

# What these modules do is checked elsewhere, or only asks about the machine.
_TRUSTED = ("batchwright.databases.", "batchwright.salesforce.", "django.db.backends.", "ctypes.util.", "platform.")
_CALLS_JOB_CODE = "batchwright.worker.worker_thread."


class Watch:
    """Judges the outside effects of one transaction's job code."""

    def __init__(self, scope: JobScope, on_call: Callable[[], None]) -> None:
        self._scope, self._on_call = scope, on_call
        self.refuses_effects = scope.refuses_outside_effects
        self.refusal: UsageError | None = None  # It is kept so that job code cannot hide it by catching it.

    def refuse_in_dry_run(self, action: str) -> None:
        """Raise UsageError if this is a dry run and it is job code that is about to do `action`."""
        if self.refuses_effects and (place := self._place()):
            refusal = UsageError(
                f"A dry run cannot take back what job code does outside ctx, so it may not {action} ({place}). "
                "Use ctx.http or ctx.db, check ctx.dry_run to leave it out, or set the option allow_outside_effects "
                "to let it really happen."
            )
            self.refusal = self.refusal or refusal
            raise refusal

    def note_sending(self) -> None:
        """Note that data is about to go out through a socket. If job code sends it, that is a call of its own."""
        self.refuse_in_dry_run("use a network connection of its own")
        if self._place():
            self._on_call()

    def note_write(self, is_at: Callable[[Address], bool]) -> None:
        """Warn of a write to one of the job's databases through a connection of its own. An undoable job refuses it."""
        scope = self._scope
        if not scope.mode.commits or not (place := self._place()) or place in scope.own_writes:
            return
        names = [name for name, pool in scope.environment.pools.items() if is_at(pool.address)]
        if names and scope.mode.is_undoable:
            self.refusal = self.refusal or NotUndoable(
                f"An undoable job cannot write to the database {names[0]!r} through a connection of its own ({place}). "
                "Write through ctx.db or ctx.db.session, or run the job without undoable."
            )
            raise self.refusal
        if names:
            scope.own_writes.add(place)
            text = (
                f"Job code writes to the database {names[0]!r} through a connection of its own ({place}). That write "
                "is outside the chunk's transaction: it is not exactly-once, and can wait for the chunk's own locks. "
                "Write through ctx.db or ctx.db.session, or bind your session to ctx.db.connection."
            )
            scope.warn(text)
            # The write may wait until the attempt is killed, and then no report carries the warning.
            scope.environment.link.send(Log(level="warning", event=OWN_WRITE, fields={"detail": text}))

    def _place(self) -> str | None:
        """Return the file and line of the job code that is acting, or None if a trusted module acts for it."""
        package = self._scope.cls.__module__.partition(".")[0]
        frame: FrameType | None = sys._getframe(1)
        while frame and (module := f"{frame.f_globals.get('__name__')}.") != _CALLS_JOB_CODE:
            if module.startswith(_TRUSTED):
                return None
            file = frame.f_code.co_filename
            is_ours = module.startswith("batchwright.") and not module.startswith("batchwright.demo.")
            if (
                not is_ours
                and not file.startswith("<")
                and (module.startswith(f"{package}.") or not is_installed(file))
            ):
                return f"{Path(file).name}, line {frame.f_lineno}"
            frame = frame.f_back
        return "in a library that it uses"


# This is set only in job code, and in the threads and tasks that it starts.
current: ContextVar[Watch | None] = ContextVar("watch", default=None)
