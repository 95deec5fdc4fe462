"""What a data folder tells those who do not own it, such as a client: the URL, the token and remembered settings."""

import secrets
from pathlib import Path
from typing import Any

import msgspec


def new_token() -> str:
    return f"bw_{secrets.token_urlsafe(32)}"


class FolderReader:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.ledger = self.path / "ledger.sqlite"
        self._token, self._url, self._setups = (self.path / name for name in ("token", "url", "setups"))

    def token(self) -> str | None:
        return self._token.read_text().strip() if self._token.is_file() else None

    def url(self) -> str | None:
        """Return the URL at which the process that owns the folder listens, if there is one."""
        return self._url.read_text().strip() if self._url.is_file() else None

    def remembered(self, job: str | None = None) -> dict[str, Any]:
        """Return the settings that `batchwright run` remembered for the job, or else the latest ones."""
        for path in (self._setups / f"{Path(job or '').name}.json", self._setups / "latest.json"):
            if path.is_file():
                return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        return {}
