"""How an attempt's transactions reach their databases. It is worked out once, before any job code runs."""

from typing import NamedTuple


class TransactionMode(NamedTuple):
    is_read_only: bool = False
    is_dry_run: bool = False
    calls_out: bool = False  # Job code may wait for another service, so it must hold no lock until it writes.
    commits_each_request: bool = False

    @property
    def is_optimistic(self) -> bool:
        """Tell whether reads hold nothing, and are checked by repeating them at the first write."""
        return self.calls_out or self.commits_each_request
