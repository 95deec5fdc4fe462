"""How an attempt's transactions reach their databases. It is worked out once, before any job code runs."""

from typing import NamedTuple


class TransactionMode(NamedTuple):
    is_read_only: bool = False
    commits: bool = True  # A dry run rolls each transaction back where a real run would commit it.
    records_changes: bool = False  # Each write is looked at, to note what it does to the rows.
    calls_out: bool = False  # Job code may wait for another service, so it must hold no lock until it writes.
    commits_each_request: bool = False

    @property
    def is_optimistic(self) -> bool:
        """Tell whether reads hold nothing, and are checked by repeating them at the first write."""
        return self.calls_out or self.commits_each_request
