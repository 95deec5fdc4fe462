"""The settings. Flags override BATCHWRIGHT_* variables, which override batchwright.toml."""

import base64
import json
import os
import re
import tomllib
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from batchwright.refusal import Invalid
from batchwright.validation import convert, zone
from batchwright_events import options
from batchwright_events.options import DEFAULT_BATCH_SIZE, DEFAULT_CHUNK_TIME_S, DEFAULT_LOCK_TIMEOUT_S, Options, Rate

DEFAULT_DATABASE = "default"

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0, le=1e8)]
Ceiling = Annotated[float, Meta(ge=0)] | None


class Limits(Struct, forbid_unknown_fields=True):
    """Limits on what job code may use. A limit that is set here overrides the profile's value for it."""

    profile: Literal["default", "apex"] = "default"
    queries: Ceiling = None
    rows_read: Ceiling = None
    writes: Ceiling = None
    rows_written: Ceiling = None
    callouts: Ceiling = None
    callout_s: Ceiling = None
    cpu_s: Ceiling = None
    heap_mb: Ceiling = None
    emails: Ceiling = None
    queueables: Ceiling = None
    daily_executions: Ceiling = None


APEX = Limits(
    profile="apex",
    queries=200,
    rows_read=50_000,
    writes=150,
    rows_written=10_000,
    callouts=100,
    callout_s=120,
    cpu_s=60,
    heap_mb=12,
    emails=10,
    queueables=1,
    daily_executions=250_000,
)
_EXECUTIONS_PER_LICENSE = 200


class Smtp(Struct, forbid_unknown_fields=True):
    host: str
    sender: str = field(name="from")
    port: int = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: str | None = None


class Webhook(Struct, forbid_unknown_fields=True):
    url: str
    secret: str | None = None
    on: Annotated[list[Literal["ended", "paused", "unsuccessful", "waiting"]], Meta(min_length=1)] = field(
        default_factory=lambda: ["ended", "paused"]
    )

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^\s/]\S*", self.url):
            raise ValueError("A webhook's url must begin with https:// or http://, and have no spaces")
        if self.secret is not None and not self.key:
            raise ValueError("A webhook's secret must be whsec_ and then base64, as from `openssl rand -base64 32`")

    @property
    def id(self) -> str:
        """The receiver's name in the ledger, which does not give the URL away."""
        return sha256(self.url.encode()).hexdigest()[:16]

    @property
    def key(self) -> bytes:
        """The signing key, which is empty if there is no valid secret."""
        text = (self.secret or "").removeprefix("whsec_").rstrip("=")
        try:
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            return b""

    @property
    def secrets(self) -> list[str]:
        return [self.url, self.secret, self.secret.removeprefix("whsec_")] if self.secret else [self.url]


class Salesforce(Struct, forbid_unknown_fields=True):
    # The URL is the org's My Domain address.
    url: Annotated[str, Meta(pattern=r"^(https://|http://(127\.0\.0\.1|localhost)[:/])")]
    client_id: str
    client_secret: str
    api_version: Annotated[str, Meta(pattern=r"^\d+\.0$")] = "62.0"


class Settings(Struct, kw_only=True, forbid_unknown_fields=True):
    data_dir: str = ".batchwright"
    ledger: str | None = None
    cluster: Annotated[str, Meta(pattern=r"^(tcp|tls)://")] | None = None
    advertise_url: str | None = None
    jobs: list[str] = []
    hooks: str | None = None
    django_settings: str | None = None
    databases: dict[str, str] = {}
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8420
    url: str | None = None
    token: Annotated[str, Meta(min_length=1, pattern=r"^[!-~]+\Z")] | None = None
    slots: Annotated[int, Meta(ge=1, le=1000)] = 5
    flex_queue: Count = 100
    max_records: Count = 50_000_000
    limits: Limits = field(default_factory=Limits)
    licenses: Annotated[int, Meta(ge=0)] = 0
    attempt_timeout_s: Seconds = 600
    worker_memory_mb: Annotated[int, Meta(ge=128)] = 2048
    stop_grace_s: Annotated[float, Meta(ge=0, le=1e8)] = 30
    timezone: str = "UTC"
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] | None = None
    batch_size: options.BatchSize = DEFAULT_BATCH_SIZE
    chunk_time_s: options.Seconds = DEFAULT_CHUNK_TIME_S
    lock_timeout_s: options.Seconds = DEFAULT_LOCK_TIMEOUT_S
    max_lag_s: options.Seconds | None = None
    rest_ratio: options.RestRatio | None = None
    undoable: bool = False
    undo_days: Annotated[float, Meta(gt=0, le=36_500)] = 30
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    outage_pause_s: Seconds = 3600
    rate_limits: dict[str, Rate] = {}
    smtp: Smtp | None = None
    webhooks: list[Webhook] = []
    salesforce: Salesforce | None = None

    def option_defaults(self) -> dict[str, Any]:
        """Return the settings that are named like a job's option, and are its default."""
        return {name: getattr(self, name) for name in self.__struct_fields__ if name in Options.__struct_fields__}

    def ceilings(self) -> dict[str, float]:
        """Return the limits in force by name: the profile's, overridden by any that are set."""
        in_force = {}
        if self.limits.profile == "apex":
            daily = max(APEX.daily_executions or 0, _EXECUTIONS_PER_LICENSE * self.licenses)
            in_force = structs.asdict(APEX) | {"daily_executions": daily}
        in_force |= {name: value for name, value in structs.asdict(self.limits).items() if value is not None}
        return {name: value for name, value in in_force.items() if name != "profile"}


_TABLES = ("databases", "limits", "rate_limits", "smtp", "salesforce")
_PREFIX = "BATCHWRIGHT_"
_NAMES_A_SERVER = re.compile(r"://|(^|\s)(host|hostaddr|port|dbname|user|password|service)\s*=")

# `manage.py batchwright` puts what the Django project says here. The other sources of settings override it.
project_settings: dict[str, Any] = {}


def load_settings(flags: Mapping[str, Any], fallback: Mapping[str, Any] | None = None) -> Settings:
    """Load the settings from every source. A flag that is None was not given. `fallback` ranks below all others."""
    given = {name: value for name, value in flags.items() if value is not None}
    return merge_settings(
        fallback or {}, project_settings, _from_file(Path("batchwright.toml")), _from_environment(), given
    )


def merge_settings(*sources: Mapping[str, Any]) -> Settings:
    """Merge and validate sources of settings. Each source overrides the ones before it."""
    merged: dict[str, Any] = {}
    for source in sources:
        for name, value in source.items():
            if name == "db":
                name, value = "databases", {DEFAULT_DATABASE: value}
            elif name == "limits" and isinstance(value, str):
                value = {"profile": value}
            both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
            merged[name] = merged[name] | value if both_tables else value
    settings = convert(merged, Settings, "The settings", strict=False)
    zone(settings.timezone)
    if len({webhook.url for webhook in settings.webhooks}) < len(settings.webhooks):
        raise Invalid("Two [[webhooks]] have the same url. Keep one, and list all that it should get in its `on`.")
    # Paths are made absolute, since the data folder remembers them for commands run from other directories.
    settings.jobs = [_absolute(source) if source.endswith(".py") else source for source in settings.jobs]
    if settings.hooks and ".py:" in settings.hooks:
        settings.hooks = _absolute(settings.hooks)
    for name, text in settings.databases.items():
        if (path := re.sub(r"^sqlite(\+\w+)?:///", "", text)) != ":memory:" and not _NAMES_A_SERVER.search(path):
            settings.databases[name] = _absolute(path)
    return settings


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _from_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise Invalid(f"{path} cannot be read: {error}.") from None


def _from_environment() -> dict[str, Any]:
    """Read the settings from environment variables.

    BATCHWRIGHT_SLOTS sets `slots`, and BATCHWRIGHT_SMTP_PASSWORD sets `password` in the table `smtp`.
    """
    found: dict[str, Any] = {}
    for variable, value in sorted(os.environ.items()):
        if not variable.startswith(_PREFIX) or not value:
            continue
        name = variable.removeprefix(_PREFIX).lower()
        table = next((table for table in _TABLES if f"{name}_".startswith(f"{table}_")), "")
        if table and ((key := name[len(table) + 1 :]) or table == "limits"):
            found.setdefault(table, {})[key or "profile"] = value
        elif name == "jobs":
            found[name] = value.split(os.pathsep)
        elif name == "webhooks":
            try:
                found[name] = json.loads(value)
            except ValueError:
                raise Invalid(f'{variable} must be JSON, such as [{{"url": "https://example.com/hook"}}].') from None
        # Kubernetes sets BATCHWRIGHT_PORT to a URL if a Service is named batchwright.
        elif name == "port" and "://" in value:
            continue
        elif name == "batch_size" and value.isdecimal():
            found[name] = int(value)
        elif name == "db" or name in Settings.__struct_fields__:
            found[name] = value
    return found
