"""The data folder: the ledger, the admin token, and what the folder remembers outside the ledger."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from batchwright.folder_reader import FolderReader
from batchwright.refusal import Invalid, NotFound
from batchwright.settings import Settings, load_settings

_OWN_FILE_NAMES = {
    "lost+found",
    ".gitignore",
    "ledger.lock",
    "ledger.moved",
    "token",
    "url",
    "setups",
    "locks",
    "scratch",
}


class Folder(FolderReader):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.locks = self.path / "locks"
        self._scratch = self.path / "scratch"

    def create(self) -> None:
        """Create the data folder, private to its owner. Refuse an existing folder that holds unrelated files."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.ledger.exists():
                if foreign_names := {p.name for p in self.path.iterdir()} - _OWN_FILE_NAMES:
                    raise Invalid(
                        f"{self.path} holds other files, such as {min(foreign_names)}, and is not a data folder. "
                        "Name a new or empty folder with --data-dir."
                    )
                if self.path.stat().st_uid == os.getuid():
                    self.path.chmod(0o700)
                (self.path / ".gitignore").write_text("*\n")
        except OSError as error:
            raise Invalid(f"The data folder {self.path} cannot be used: {error.strerror}.") from None

    def existing_ledger(self) -> Path:
        self.check_not_moved()
        if not self.ledger.is_file():
            raise NotFound(
                f"There is no ledger in {self.path}. Start with `batchwright run` or `batchwright serve`, "
                "or name the folder with --data-dir or the service with --url."
            )
        return self.ledger

    def check_not_moved(self) -> None:
        """Refuse a folder whose ledger is in PostgreSQL, since a fresh ledger here would run unfinished jobs again."""
        if not self.ledger.exists() and (self.ledger.with_suffix(".moved").exists() or self.remembered().get("ledger")):
            raise Invalid(
                f"The ledger of {self.path} is in PostgreSQL. Name it with --ledger, or choose another --data-dir."
            )

    def keep_token(self, token: str) -> None:
        if token != self.token():
            self._write_atomically(self._token, token)

    def record_url(self, url: str | None) -> None:
        """Record the URL at which this process listens, or remove the record if `url` is None."""
        if url:
            self._write_atomically(self._url, url)
        else:
            self._url.unlink(missing_ok=True)

    def remember(self, settings: Settings, job: str = "latest") -> None:
        """Save the job files, databases and related settings, so that `retry` works after `run` with no service.

        A database's password is stored nowhere else, in a file that only its owner can read.
        """
        self._setups.mkdir(exist_ok=True)
        setup = {
            name: getattr(settings, name)
            for name in ("jobs", "databases", "hooks", "django_settings", "ledger", "cluster")
        }
        self._write_atomically(self._setups / f"{job}.json", msgspec.json.encode(setup).decode())

    def remember_input(self, input_key: str, job: str) -> None:
        """Record the job that `batchwright run` last made from a file. `input_key` includes the file's path."""
        self._write_atomically(self._input_path(input_key), job)

    def job_of_input(self, input_key: str) -> str | None:
        """Return the id of the job that was last recorded by `remember_input` under the key."""
        path = self._input_path(input_key)
        return path.read_text().strip() if path.is_file() else None

    def unfinished_marker(self, job: str) -> Path:
        """Return the path of a file that exists from when `batchwright run` takes up a job until it shows the end."""
        return self._setups / f"{job}.following"

    def _input_path(self, input_key: str) -> Path:
        return self._setups / f"input-{sha256(input_key.encode()).hexdigest()[:32]}"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary directory inside the data folder."""
        self._scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as path:
            yield Path(path)

    def clear_leftovers(self) -> None:
        """Delete what a killed process may have left: its recorded URL and its scratch directories."""
        self.record_url(None)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _write_atomically(self, path: Path, text: str) -> None:
        # A half-written file in the data folder itself would pass for a stranger's, and `create` would refuse it.
        self._scratch.mkdir(exist_ok=True)
        handle, name = tempfile.mkstemp(dir=self._scratch)  # Only the owner can read a file made by mkstemp.
        with os.fdopen(handle, "w") as file:
            print(text, file=file, flush=True)
            os.fsync(file.fileno())
        Path(name).replace(path)


def settings_in_folder(flags: Mapping[str, Any], job: str | None = None) -> Settings:
    """Load the settings for a command that names no job files, falling back on what the data folder remembers."""
    return load_settings(flags, Folder(load_settings(flags).data_dir).remembered(job))
