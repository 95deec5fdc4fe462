"""The data folder: the ledger, the admin token, and what the folder remembers outside the ledger."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from batchwright.refusal import Invalid
from batchwright.settings import Settings


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.ledger = self.path / "ledger.sqlite"
        self.locks = self.path / "locks"
        self._scratch = self.path / "scratch"
        self._token, self._url, self._memory = (self.path / name for name in ("token", "url", "remembered.json"))

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.ledger.exists():
                if strangers := {p.name for p in self.path.iterdir()} - {"lost+found", ".gitignore", "ledger.lock", "token"}:
                    raise Invalid(
                        f"{self.path} holds other files, such as {min(strangers)}, and is not a data folder. "
                        "Name a new or empty folder with --data-dir."
                    )
                if self.path.stat().st_uid == os.getuid():
                    self.path.chmod(0o700)
                (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            raise Invalid(f"The data folder {self.path} cannot be used: {error.strerror}.") from None

    def token(self) -> str | None:
        return self._token.read_text().strip() if self._token.is_file() else None

    def ensure_token(self) -> str:
        if not (token := self.token()):
            self._write(self._token, token := f"bw_{secrets.token_urlsafe(32)}")
        return token

    def url(self) -> str | None:
        """Where the process that owns the folder listens."""
        return self._url.read_text().strip() if self._url.is_file() else None

    def announce(self, url: str | None) -> None:
        if url:
            self._write(self._url, url)
        else:
            self._url.unlink(missing_ok=True)

    def remembered(self) -> dict[str, Any]:
        return msgspec.json.decode(self._memory.read_bytes(), type=dict[str, Any]) if self._memory.is_file() else {}

    def remember(self, settings: Settings) -> None:
        """So that `retry` works after `run`, with no service. A database's password is kept only here, mode 0600."""
        names = ("jobs", "databases", "hooks")
        self._write(self._memory, msgspec.json.encode({name: getattr(settings, name) for name in names}).decode())

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        self._scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as path:
            yield Path(path)

    def clear_scratch(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _write(self, path: Path, text: str) -> None:
        handle, name = tempfile.mkstemp(dir=self.path)  # only its owner can read it
        with os.fdopen(handle, "w") as file:
            print(text, file=file, flush=True)
            os.fsync(file.fileno())
        Path(name).replace(path)
