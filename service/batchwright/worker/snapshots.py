"""Taking back what a request of a Stateful job did to its state, when that request fails or is skipped.

That needs a snapshot after each request, which for a large state costs more than the requests do. So a chunk with a
large state first runs without snapshots. If it then turns out to need one, it runs again with them.
"""

from batchwright.authoring.errors import UsageError
from batchwright.worker.job_fields import to_state
from batchwright.worker.unit_of_work import UnitOfWork

_SMALL_BYTES = 1_000


class Snapshots:
    """The snapshots of one attempt. `begin` and `end` go around each run of a chunk."""

    def __init__(self) -> None:
        self._kept: bytes | None = None  # This is the state before the current request, if a snapshot was taken.
        self._saved: bytes | None = None
        self.errors: dict[int, BaseException] = {}  # The second run raises these in place of calling `process` again.
        self._is_large = self._saves_always = self._was_needed = False

    def begin(self, unit: UnitOfWork, committed: bytes | None) -> None:
        # A chunk after one that needed a snapshot is likely to need one too.
        self._saves_always, self._was_needed = self._was_needed, False
        self._is_large = len(committed or b"") > _SMALL_BYTES
        self.save(unit)
        self.keep()

    def save(self, unit: UnitOfWork) -> None:
        """Take a snapshot, unless the state is large and the chunk has made no call that a second run would repeat."""
        is_due = not self._is_large or self._saves_always or unit.calls
        self._saved = to_state(unit.instance) if is_due else None
        self._is_large |= len(self._saved or b"") > _SMALL_BYTES

    def keep(self) -> None:
        """Make the last snapshot the one to go back to, now that its request has succeeded."""
        self._kept = self._saved

    def restore(self, unit: UnitOfWork) -> None:
        """Go back to the state before the current request or, without a snapshot of it, run the chunk again."""
        self._was_needed = True
        if self._kept is None:
            unit.restart()
        unit.replace_instance(unit.scope.new_instance(self._kept))

    def undo(self, unit: UnitOfWork, number: int, error: BaseException) -> None:
        """Take back what a request that raised did to the state."""
        if self._kept is None and not unit.must_read_again:
            self.errors[number] = error
        self.restore(unit)

    def end(self, unit: UnitOfWork) -> None:
        """If the state cannot be saved, have the chunk run again, to find the request that made it so."""
        if self._kept is None:
            try:
                to_state(unit.instance)
            except UsageError:
                self.restore(unit)
