"""The kinds of database that jobs can use. Each is imported when it is first needed, since a driver may be an extra."""

import importlib
import re
from functools import cache
from typing import NamedTuple

from batchwright.databases.dialect import Dialect
from batchwright.databases.types import Address
from batchwright.refusal import Invalid


class _Entry(NamedTuple):
    title: str
    addresses: str  # This pattern matches the start of its addresses.


# The first entry that matches is taken, so the one that takes any path comes last.
_DIALECTS = {
    "postgres": _Entry(
        "PostgreSQL", r"postgres(ql)?(\+\w+)?://|(.*\s)?(host|hostaddr|port|dbname|user|password|service)\s*="
    ),
    "sqlite": _Entry("SQLite", r"sqlite(\+\w+)?://|(?!.*(://|:.*@|password=))"),
}


@cache
def dialect_named(name: str) -> Dialect:
    try:
        dialect: Dialect = importlib.import_module(f"batchwright.databases.dialects.{name}.dialect").DIALECT
    except ImportError:
        title = _DIALECTS[name].title
        raise Invalid(f"{title} needs its driver: install batchwright with the extra [{name}].") from None
    return dialect


def dialect_name_of(address: str) -> str:
    for name, entry in _DIALECTS.items():
        if re.match(entry.addresses, address, re.IGNORECASE | re.DOTALL):
            return name
    # The address is not repeated in these messages, since it may hold a password.
    if scheme := re.match(r"(\w+)(\+\w+)?://", address):
        titles = " and ".join(entry.title for entry in reversed(_DIALECTS.values()))
        raise Invalid(f"Batchwright works with {titles}, not {scheme[1]}.")
    raise Invalid("A database URL cannot be read. It looks like postgresql://user:password@host/name.")


def is_file(address: str) -> bool:
    return dialect_named(dialect_name_of(address)).is_local_file


def parse_address(text: str) -> Address:
    return dialect_named(dialect_name_of(text)).parse_address(text)


def is_same_database(first_url: str, second_url: str) -> bool:
    return first_url == second_url or parse_address(first_url).identity == parse_address(second_url).identity
