"""How an attempt's transactions behave. The mode is decided once, before any job code runs."""

from typing import NamedTuple


class TransactionMode(NamedTuple):
    is_read_only: bool = False
    commits: bool = True  # A dry run rolls each transaction back where a real run would commit it.
    is_undoable: bool = False  # Each change is recorded, and one that cannot be is refused.
    calls_out: bool = False  # Job code may wait for another service, so it must hold no lock until it writes.
    commits_each_request: bool = False

    @property
    def is_optimistic(self) -> bool:
        """Whether reads hold no lock, and are checked by repeating them at the first write."""
        return self.calls_out or self.commits_each_request

    @property
    def records_changes(self) -> bool:
        """Whether each open session has a `ChangeRecorder`."""
        return (self.is_undoable or not self.commits) and not self.is_read_only
