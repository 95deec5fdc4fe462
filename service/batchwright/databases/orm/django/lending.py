"""The connections of a Django test, lent to the job that the test runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections

from batchwright.databases.loans import lending
from batchwright.databases.orm.django import addresses
from batchwright.databases.registry import parse_address
from batchwright.databases.types import Address


class Lent(NamedTuple):
    address: Address
    connection: Any  # This is the test's own DatabaseWrapper.


lent: dict[str, Lent] = {}


@contextmanager
def databases_of_test(folder: Path) -> Iterator[dict[str, str]]:
    """Yield the address of each of Django's databases. One in a transaction or in memory is lent meanwhile."""
    found = {}
    with ExitStack() as stack:
        for alias in sorted(addresses.aliases(), key=lambda alias: alias != DEFAULT_DB_ALIAS):
            text = addresses.address_of(alias)
            connection = next((each for each in connections.all(initialized_only=True) if each.alias == alias), None)
            if (
                connection
                and connection.connection
                and (connection.in_atomic_block if text else connection.vendor == "sqlite")
            ):
                text = text or str(folder / f"{alias}.memory")  # A database in memory has no address of its own.
                address = parse_address(text)
                # A mirror of a database that is lent already shares that connection, which alone sees the test's rows.
                mirrored = next((each for each in lent.values() if each.address.identity == address.identity), None)
                lent[alias] = mirrored or Lent(address, connection)
                stack.callback(lent.pop, alias)
                if not mirrored:
                    stack.enter_context(lending(address, connection.connection))
            if text:
                found[alias] = text
        yield found
