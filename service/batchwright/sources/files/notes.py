"""What reading a table finds besides its records: the rows that it passed over, and the columns that it renamed."""

from typing import Any

_LISTED_ROWS = 5
_QUOTED_CHARS = 60


class PassedOver:
    """A count of the filled rows that did not become records for one reason. It names the first few."""

    def __init__(self, reason: str) -> None:
        self._reason = reason
        self._listed: list[str] = []
        self.count = 0

    def add(self, number: int, cells: list[Any]) -> None:
        self.count += 1
        if self.count <= _LISTED_ROWS:
            text = ", ".join(filter(None, (str(cell).strip() for cell in cells)))
            quoted = text if len(text) <= _QUOTED_CHARS else f"{text[:_QUOTED_CHARS]}…"
            self._listed.append(f"row {number} ({quoted!r})")

    def warning(self) -> str:
        rows = "1 row" if self.count == 1 else f"{self.count:,} rows"
        more = f" and {self.count - _LISTED_ROWS:,} more" if self.count > _LISTED_ROWS else ""
        return f"Passed over {rows} {self._reason}: {', '.join(self._listed)}{more}."


class Notes:
    """The notes on one file. They are complete once it has been read to its end."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.above_header = PassedOver("above the header")
        self.repeated_headers = PassedOver("repeating the header")
        self.headers: dict[str, str] = {}  # Maps a field back to its header, where that was empty or repeated.

    def warnings(self) -> list[str]:
        return [rows.warning() for rows in (self.above_header, self.repeated_headers) if rows.count]
