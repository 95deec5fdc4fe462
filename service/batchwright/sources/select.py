"""A SQLAlchemy select as a source of records. This module implements `Orm`, and `orm.py` says how it is used."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import sqlalchemy
from sqlalchemy.orm import Load, Query, Session
from sqlalchemy.orm.attributes import instance_state
from sqlalchemy.sql.util import unwrap_order_by

from batchwright.authoring.errors import UsageError
from batchwright.databases.database import SqlDatabase
from batchwright.databases.orm.sqlalchemy_reads import open_reader
from batchwright.databases.transaction import Transaction
from batchwright.settings import DEFAULT_DATABASE
from batchwright.sources.drift import is_aggregate_name
from batchwright.sources.orm import Key, QueryChanged

_KEYS_AT_ONCE = 5_000
_filters: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # Each select maps to the SQL of its filter.


class Columns(dict[str, Any]):
    """The record of a select of columns. It is a dict like any other row, and has attributes like SQLAlchemy's Row."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The select has no column named {name!r}.") from None


def accepts(given: object) -> bool:
    return isinstance(given, sqlalchemy.Executable | Query)


def bind(given: Any, transaction: Transaction) -> "BoundSelect":
    return BoundSelect(given.statement if isinstance(given, Query) else given, transaction)


def from_description(description: dict[str, Any]) -> None:
    """Return None, since SQLAlchemy has no register of models by name. Only `start` can give the select again."""


def check_for_requests(given: Any) -> None:
    """Refuse the options that an instance loses when it is read again, as it is after another request has failed."""
    loads = [
        part for option in getattr(given, "_with_options", ()) if isinstance(option, Load) for part in option.context
    ]
    for load in loads:
        if "eager_from_alias" in load.local_opts or ("query_expression", True) in (load.strategy or ()):
            name = "contains_eager" if "eager_from_alias" in load.local_opts else "with_expression"
            raise UsageError(
                f"A RequestJob cannot use {name}, since an instance that is read again would lose it. Use a Batchable, "
                "a loader option such as selectinload(Model.children.and_(…)), or select the expression as a column."
            )


class BoundSelect:
    def __init__(self, select: Any, transaction: Transaction) -> None:
        if not isinstance(select, sqlalchemy.Select):
            is_compound = isinstance(select, sqlalchemy.CompoundSelect)
            _refuse(f"is a {select.keyword.value}" if is_compound else f"is a {type(select).__name__}, not a select()")
        self._select: Any = select
        self._transaction = transaction
        self.database = select.get_execution_options().get("batchwright_database", DEFAULT_DATABASE)
        self._session = SqlDatabase(transaction, self.database, transaction.check_not_ended).session
        self._selected = self._select.column_descriptions
        self._expressions = [each["expr"] for each in self._selected if not _is_entity(each)]
        self._columns, has_key = self._find_key()
        self._check_rows_stand_alone(has_key)
        self.key = [column.key for column in self._columns]
        self._labels = [column.label(f"batchwright_key_{place}") for place, column in enumerate(self._columns)]
        self.is_in_key_order = not self._select._order_by_clauses
        self._unlimited = self._select.limit(None).offset(None)

    def describe(self) -> dict[str, Any]:
        names = [each["name"] or "an expression" for each in self._selected]
        return {"records": f"{', '.join(names)} by {', '.join(self.key)} on {self.database}", "values": self._values()}

    def keep_values_of(self, description: dict[str, Any]) -> None:
        if self._values() != description["values"]:
            raise QueryChanged(
                "start was called again to learn how to load a chunk, and the select's columns or options now hold "
                "other values. Take such a value, for instance a total or a cut-off time, as a parameter of the job."
            )

    def _values(self) -> str:
        """Return a digest of the values that go into a record. Those of the filter are stored with it."""
        keys = (part._generate_cache_key() for part in (*map(_element, self._expressions), *self._select._with_options))
        found = [repr(bound.effective_value) for key in keys if key for bound in key.bindparams]
        return sha256(repr(sorted(found)).encode()).hexdigest()

    def keys(self) -> Iterator[Key]:
        select = self._select
        # ORDER BY may name a selected label, and with DISTINCT it may name only what is selected.
        needed = [] if self.is_in_key_order and not select._group_by_clauses else list(self._expressions)
        if select._distinct:
            ordering = (each for clause in select._order_by_clauses for each in unwrap_order_by(clause))  # type: ignore[no-untyped-call,unused-ignore]
            needed += [each for each in ordering if isinstance(each, sqlalchemy.ColumnClause | sqlalchemy.Function)]
        keys = self._only_keys(select, needed)
        keys = keys.order_by(*self._columns) if self.is_in_key_order else keys
        with open_reader(self._transaction, self.database, is_long=True) as reader, Session(reader) as session:
            for row in session.execute(keys, execution_options={"yield_per": _KEYS_AT_ONCE}):
                yield row[: len(self.key)]

    def filter_sql(self) -> str:
        keys = self._only_keys(
            self._unlimited.order_by(None), self._expressions if self._select._group_by_clauses else ()
        )
        dialect = self._session.get_bind(clause=keys).dialect
        try:
            sql = str(keys.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
        except sqlalchemy.exc.CompileError as error:
            raise UsageError(
                f"The select's filter has a value that cannot be stored as SQL: {error.args[0]:.200}. Give the value "
                "as text with a cast, as in cast(literal('…'), JSONB)."
            ) from None
        return sql.replace("%%", "%") if dialect.paramstyle.endswith("format") else sql

    def fetch(self, keys: list[Key], filter_sql: str) -> list[tuple[Key, Any]]:
        # The order of a join decides the order within a collection that contains_eager fills.
        select = self._unlimited if self._select._setup_joins else self._unlimited.order_by(None)
        if self._select not in _filters:
            _filters[self._select] = self.filter_sql()
        if _filters[self._select] == filter_sql:  # As a rule, start has returned the same filter again.
            select = select.where(self._keys_predicate(self._columns, keys))
        else:
            select = select.where(_as_one(self._columns).in_(self._matching(keys, filter_sql)))
        width = len(self._selected)
        options = {"yield_per": None, "stream_results": False, "populate_existing": True}
        if width == 1 and not self._expressions:
            instances = self._session.scalars(select, execution_options=options).unique()
            return [(instance_state(each).identity or (), each) for each in instances]
        result = self._session.execute(select.add_columns(*self._labels), execution_options=options)
        if len(self._expressions) == width:
            names = list(result.keys())[: -len(self.key)]
            return [(row[len(names) :], Columns(zip(names, row, strict=False))) for row in result]
        # joinedload repeats a row for each member of a collection.
        places = [place for place, each in enumerate(self._selected) if _is_entity(each)]
        frozen = result.unique(lambda row: (*(id(row[place]) for place in places), *row[width:])).freeze()
        return list(zip((row[width:] for row in frozen()), frozen().columns(*range(width)), strict=True))

    def matching(self, keys: list[Key], filter_sql: str) -> list[Key]:
        return list(map(tuple, self._session.execute(self._matching(keys, filter_sql))))

    def without_filter(self) -> "BoundSelect | None":
        froms = self._only_keys(self._unlimited, self._expressions).get_final_froms()
        if self._select._setup_joins or len(froms) > 1 or (len(self._selected) > 1 and not self._expressions):
            return None
        unfiltered = self._unlimited._generate()
        unfiltered._where_criteria = ()
        return BoundSelect(unfiltered, self._transaction)

    def _only_keys(self, select: Any, others: Iterable[Any]) -> Any:
        options = [option for option in select._with_options if not option._is_strategy_option]
        keys = select.with_only_columns(*self._labels, *others, maintain_column_froms=True)
        keys._for_update_arg = None
        return keys.options(*options)

    def _matching(self, keys: list[Key], filter_sql: str) -> Any:
        """Return a select of those keys that the stored SQL matches.

        The keys are tested inside it, so that the database does not work out all the matching rows for every chunk.
        """
        columns = [sqlalchemy.column(label.name, label.type) for label in self._labels]
        stored = sqlalchemy.text(filter_sql.replace(":", r"\:")).columns(*columns).subquery("batchwright_matching")
        return sqlalchemy.select(*stored.c).where(self._keys_predicate(list(stored.c), keys))

    def _keys_predicate(self, columns: list[Any], keys: list[Key]) -> Any:
        column, firsts = columns[0], list(dict.fromkeys(key[0] for key in keys))
        takes_arrays = self._transaction.session(self.database).dialect.writes_sets
        if takes_arrays and isinstance(column.type, sqlalchemy.Integer | sqlalchemy.Uuid):
            first = column == sqlalchemy.any_(sqlalchemy.literal(firsts, sqlalchemy.ARRAY(column.type)))
        else:
            first = column.in_(firsts)
        # SQLite uses no index for a list of tuples, so the first column is tested by itself too.
        return first & _as_one(columns).in_(keys) if len(columns) > 1 else first

    def _find_key(self) -> tuple[list[Any], bool]:
        """Return the columns of the key, and whether they are selected.

        It is the primary key of the first model or table whose key is selected, or else of the first that has one.
        """
        found = []
        for each in self._selected:
            if _is_entity(each):
                return _key_of_entity(each["entity"]), True
            entity = each.get("entity")
            for key in [_key_of_entity(entity)] if entity is not None else _keys_of_tables(each["expr"]):
                if _has_all(self._expressions, key):
                    return key, True
                found.append(key)
        if not found:
            _refuse("selects from no table with a primary key")
        return found[0], False

    def _check_rows_stand_alone(self, has_key: bool) -> None:
        """Refuse a select in which a row depends on other rows, since a chunk reads only some of them."""
        select = self._select
        parts = [part for expression in self._expressions for part in _parts(_element(expression))]
        if select._distinct_on or getattr(select, "_pre_columns_clause", None) is not None:
            _refuse("has DISTINCT ON")
        if any(isinstance(part, sqlalchemy.Over) for part in parts):
            _refuse("has a window function")
        if select._distinct and not has_key:
            _refuse("has DISTINCT without the primary key")
        if select._group_by_clauses:
            if not _has_all(select._group_by_clauses, self._columns):
                _refuse("has GROUP BY without the primary key")
        elif aggregates := list(filter(_is_aggregate, parts)):
            _refuse(f"has the aggregate {aggregates[0].name}()")


def _refuse(reason: str) -> NoReturn:
    raise UsageError(
        f"The statement {reason}, so its rows cannot be read afresh by their keys. Select from a table and filter by "
        "a subquery, as in where(Model.id.in_(…)), or return Query(sql, key=…), or a list of dicts."
    )


def _is_entity(description: dict[str, Any]) -> bool:
    inspected = sqlalchemy.inspect(description["expr"], raiseerr=False)
    return bool(getattr(inspected, "is_mapper", False) or getattr(inspected, "is_aliased_class", False))


def _key_of_entity(entity: Any) -> list[Any]:
    inspected = sqlalchemy.inspect(entity)
    mapper = inspected.mapper
    return [getattr(inspected.entity, mapper.get_property_by_column(column).key) for column in mapper.primary_key]


def _keys_of_tables(expression: Any) -> list[list[Any]]:
    return [list(table.primary_key) for table in _element(expression)._from_objects if len(table.primary_key)]


def _element(expression: Any) -> Any:
    """Return the Core expression behind a model's attribute."""
    return expression.__clause_element__() if hasattr(expression, "__clause_element__") else expression


def _has_all(expressions: Iterable[Any], key: list[Any]) -> bool:
    elements = [each for each in map(_element, expressions) if isinstance(each, sqlalchemy.ColumnElement)]
    return all(any(each.shares_lineage(_element(column)) for each in elements) for column in key)


def _parts(element: Any) -> Iterator[Any]:
    """Yield an expression and all that it is made of, except its subqueries."""
    if not isinstance(element, sqlalchemy.SelectBase | sqlalchemy.ScalarSelect | sqlalchemy.ColumnClause):
        yield element
        for child in element.get_children():
            yield from _parts(child)


def _is_aggregate(part: Any) -> bool:
    if not isinstance(part, sqlalchemy.Function):
        return False
    name = part.name.lower()
    is_scalar = name in ("min", "max") and len(part.clauses) > 1  # SQLite has these for the least and the greatest.
    return is_aggregate_name(name) and not is_scalar


def _as_one(columns: list[Any]) -> Any:
    return sqlalchemy.tuple_(*columns) if len(columns) > 1 else columns[0]
