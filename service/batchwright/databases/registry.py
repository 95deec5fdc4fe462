"""The kinds of database that jobs can use, and how an address is matched to one of them.

`databases/dialect.py` lists the steps to add one. An entry's name in `_DIALECTS` must be that of its package, and of
the extra that installs its driver.

Each dialect is imported when it is first needed, since its driver may not be installed.
"""

import importlib
import re
from functools import cache
from typing import NamedTuple

from batchwright.databases.dialect import Dialect
from batchwright.databases.types import Address
from batchwright.refusal import Invalid


class _Entry(NamedTuple):
    title: str
    address_pattern: str


# The first entry whose pattern matches the start of an address wins. SQLite accepts any path, so it comes last.
_DIALECTS = {
    "postgres": _Entry(
        "PostgreSQL", r"postgres(ql)?(\+\w+)?://|(.*\s)?(host|hostaddr|port|dbname|user|password|service)\s*="
    ),
    "sqlite": _Entry("SQLite", r"sqlite(\+\w+)?://|(?!.*(://|:.*@|password=))"),
}


@cache
def dialect_named(name: str) -> Dialect:
    """Import and return a dialect, raising Invalid if its driver is not installed."""
    try:
        dialect: Dialect = importlib.import_module(f"batchwright.databases.dialects.{name}.dialect").DIALECT
    except ImportError as error:
        if (error.name or "").startswith("batchwright"):  # The dialect itself is at fault, and not its driver.
            raise
        title = _DIALECTS[name].title
        raise Invalid(f"{title} needs its driver: install batchwright with the extra [{name}].") from None
    return dialect


def dialect_name_of(address: str) -> str:
    for name, entry in _DIALECTS.items():
        if re.match(entry.address_pattern, address, re.IGNORECASE | re.DOTALL):
            return name
    # The address is not repeated in these messages, since it may hold a password.
    if scheme := re.match(r"(\w+)(\+\w+)?://", address):
        titles = " and ".join(entry.title for entry in reversed(_DIALECTS.values()))
        raise Invalid(f"Batchwright works with {titles}, not {scheme[1]}.")
    raise Invalid("A database URL cannot be read. It looks like postgresql://user:password@host/name.")


def is_file(address: str) -> bool:
    """Tell whether the address names a local file, as a SQLite address does."""
    return dialect_named(dialect_name_of(address)).is_local_file


def parse_address(text: str) -> Address:
    return dialect_named(dialect_name_of(text)).parse_address(text)


def is_same_database(first_url: str, second_url: str) -> bool:
    """Tell whether two URLs lead to the same data, even if they differ in options such as a time-out."""
    return first_url == second_url or parse_address(first_url).identity == parse_address(second_url).identity
