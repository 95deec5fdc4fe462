"""Where a database is, with and without its secret."""

import importlib.util
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from batchwright.refusal import Invalid

Dialect = Literal["sqlite", "postgres"]

_SECRET_PARAMETERS = ("password", "sslpassword")


class Address(Struct, frozen=True):
    dialect: Dialect
    target: str  # a path, or a libpq URL
    url: str  # safe to show and record
    secrets: tuple[str, ...] = ()


def parse_address(text: str) -> Address:
    """Read a SQLAlchemy URL or the path of a SQLite file."""
    if "://" not in text:
        return _sqlite(text)
    from sqlalchemy import exc, make_url  # slow to import, and a path does not need it

    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise Invalid("A database URL cannot be read. It looks like postgresql://user:password@host/name.") from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _sqlite(url.database or ":memory:")
    if backend not in ("postgresql", "postgres"):
        raise Invalid(f"Batchwright works with SQLite and PostgreSQL, not {backend}.")
    if "@" in (url.host or ""):
        raise Invalid("A database URL has more than one @. In a password, write it as %40.")
    if importlib.util.find_spec("psycopg") is None:
        raise Invalid("PostgreSQL needs its driver: install batchwright with the extra [postgres].")
    url = url.set(drivername="postgresql")
    secrets = [str(secret) for secret in (url.password, *map(url.query.get, _SECRET_PARAMETERS)) if secret]
    public = url._replace(password=None).difference_update_query(_SECRET_PARAMETERS)
    query = "&".join(f"{name}={quote(v)}" for name, values in url.normalized_query.items() for v in values)
    target = url.set(query={}).render_as_string(hide_password=False) + (f"?{query}" if query else "")
    return Address("postgres", target, str(public), (*secrets, *(quote(secret, safe="") for secret in secrets)))


def _sqlite(text: str) -> Address:
    if text == ":memory:":
        raise Invalid("A SQLite database in memory cannot be shared by workers or survive a crash. Use a file.")
    path = Path(text).expanduser().resolve()
    return Address("sqlite", str(path), f"sqlite:///{path}")
