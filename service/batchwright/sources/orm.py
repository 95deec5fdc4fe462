"""An ORM's query as a source. It stores the keys, and the SQL that says which rows match.

That SQL has its values written in, so a filter such as `created < now()` means the same in every chunk, and after a
restart or an upgrade of the ORM. It does not say how to make a record from a row. A simple query describes that as
data. For any other, each worker calls `start` again, and uses the query that it returns to load the stored keys.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, Protocol

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import Dialect
from batchwright.databases.errors import Fatal
from batchwright.databases.lineage import syntax_tree
from batchwright.databases.transaction import Transaction
from batchwright.protocol.report import Prepared
from batchwright.sources.drift import cross_row_part, cross_row_word, random_part
from batchwright.sources.keys import KeyChecker
from batchwright.sources.source import BadKey, Loaded, RecordSink, StoredChunk
from batchwright_events import values
from batchwright_events.types import KeyedSource

Key = tuple[Any, ...]

_KEYS_AT_ONCE = 5_000
_DRIFTED = (
    "The row still matches the query that the job began with, but not the query that start returns now. Make start "
    "return the same query each time, for instance by taking its cut-off as a parameter, and retry."
)


class QueryChanged(Fatal):
    """`start` was called again, and did not give a query that can load the job's keys."""


class OrmQuery(Protocol):
    """One ORM's query, bound to a transaction. Its constructor raises UsageError if the query cannot be a source."""

    database: str
    key: list[str]
    is_in_key_order: bool

    def describe(self) -> dict[str, Any]:
        """Return data about the query. Its entry `records` is equal for queries that make the same records."""

    def keep_values_of(self, description: dict[str, Any]) -> None:
        """Make records with the values that the described query had, such as a total that `start` worked out.

        Raise QueryChanged if this query has other values, and they cannot be replaced.
        """

    def keys(self) -> Iterator[Key]:
        """Yield the key of each row, in the query's order and within its limits."""

    def filter_sql(self) -> str:
        """Return a SELECT of the key columns of the rows that match, with no parameter, order or limit."""

    def fetch(self, keys: list[Key], filter_sql: str) -> list[tuple[Key, Any]]:
        """Return a fresh record, with its key, for each of these keys that both the query and `filter_sql` match."""

    def matching(self, keys: list[Key], filter_sql: str) -> list[Key]:
        """Return those of the keys that `filter_sql` matches."""

    def without_filter(self) -> "OrmQuery | None":
        """Return a query that makes the same records from any row, or None if its records depend on its filter."""


class Orm(Protocol):
    """How one ORM's queries are recognised and bound. Each ORM has a module that implements this."""

    def accepts(self, given: object) -> bool: ...

    def bind(self, given: Any, transaction: Transaction) -> OrmQuery: ...

    def from_description(self, description: dict[str, Any]) -> Any:
        """Return an unfiltered query that makes the described records, or None if only `start` can tell how."""


class OrmSource:
    """`loader` is the ORM's name in the table of sources. `start_again` returns what the job's `start` returns now."""

    def __init__(
        self,
        orm: Orm,
        loader: str,
        transaction: Transaction,
        lift_limits: Callable[[], None],
        start_again: Callable[[], object],
    ) -> None:
        self._orm, self._loader, self._transaction = orm, loader, transaction
        self._lift_limits, self._start_again = lift_limits, start_again

    def prepare(self, given: Any, sink: RecordSink) -> Prepared:
        self._lift_limits()  # The scan is Batchwright's own work, so it counts against none of the job's limits.
        query = self._orm.bind(given, self._transaction)
        filter_sql = query.filter_sql()
        _check_filter(filter_sql, self._transaction.session(query.database).dialect)
        count = sink.store(_checked_keys(query), are_small=True)
        keyed = KeyedSource(query.database, filter_sql, values.encode(query.describe()), query.key, loader=self._loader)
        return Prepared(keyed, count=count)

    def load(self, stored: StoredChunk) -> Loaded:
        keyed = stored.keyed
        keys = [tuple(value) if len(keyed.key) > 1 else (value,) for value in stored.values]
        query, is_described = self._query_for(values.decode(keyed.params))
        records = _by_key(query.fetch(keys, keyed.sql))
        missing = [key for key in keys if key not in records]
        # The query that start returns now may have another filter, which must not decide what is skipped.
        if missing and not is_described and (wanted := query.matching(missing, keyed.sql)):
            records |= dict.fromkeys(wanted, BadKey(_DRIFTED))
            if unfiltered := query.without_filter():
                records |= dict(unfiltered.fetch(wanted, keyed.sql))
        return Loaded(list(map(records.get, keys)))

    def _query_for(self, description: dict[str, Any]) -> tuple[OrmQuery, bool]:
        """Return the query that loads the job's records, and whether the description alone was enough to make it."""
        if (described := self._orm.from_description(description)) is not None:
            return self._orm.bind(described, self._transaction), True
        given = self._start_again()
        query = self._orm.bind(given, self._transaction) if self._orm.accepts(given) else None
        if query is None or query.describe()["records"] != description["records"]:
            raise QueryChanged(
                f"start was called again to learn how to load a chunk, and no longer returns a query of "
                f"{description['records']}. Make it return that query each time, and resume the job."
            )
        query.keep_values_of(description)
        return query, False


def _check_filter(sql: str, dialect: Dialect) -> None:
    """Refuse a filter whose answer would drift from chunk to chunk. The ORM's module checks the outer query."""
    tokens = dialect.tokenize(sql)
    if part := random_part(tokens):
        raise UsageError(
            f"The query's filter has {part}, which would choose other rows for every chunk. "
            "To draw a sample once, order the query at random and limit it."
        )
    if not any(token.word == "SELECT" and token.depth for token in tokens):
        return
    tree, inner = syntax_tree(sql, dialect.sqlglot_name), [token for token in tokens if token.depth]
    if part := cross_row_word(inner) if tree is None else cross_row_part(tree, only_subqueries=True):
        raise UsageError(
            f"A subquery of the filter has {part.removesuffix(' in a subquery')}, so its answer would drift with the "
            "job's own writes. Run the subquery in start, and filter by its value or by a list of its keys."
        )


def _checked_keys(query: OrmQuery) -> Iterator[Any]:
    keys = query.keys()
    remedy = "A join to many rows repeats its row: use distinct(), or filter by a subquery."
    with closing(KeyChecker(query.key, query.is_in_key_order, remedy)) as checker:
        while page := list(islice(keys, _KEYS_AT_ONCE)):
            checker.check(page)
            yield from (map(list, page) if len(query.key) > 1 else (key[0] for key in page))


def _by_key(found: list[tuple[Key, Any]]) -> dict[Key, Any]:
    records: dict[Key, Any] = {}
    for key, record in found:
        records[key] = BadKey("The key now matches more than one row of the query.") if key in records else record
    return records
