"""A Django QuerySet as a source of records. This module implements `Orm`, and `orm.py` says how it is used."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from operator import itemgetter
from typing import Any

from django.apps import apps
from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import connections, router
from django.db.models import DateTimeField, F, Manager, QuerySet, Value
from django.db.models.functions import Now
from django.db.models.query import (
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
)
from django.db.models.utils import create_namedtuple_class
from django.utils import timezone

from batchwright.authoring.errors import UsageError
from batchwright.databases.errors import Fatal
from batchwright.databases.orm.django.routing import database_of
from batchwright.databases.transaction import Transaction
from batchwright.sources.orm import Key, QueryChanged

_QUOTED_AT_ONCE = 500


class ModelNotInstalled(Fatal):
    """The job's model is in none of Django's installed apps, so no record can be loaded."""


def accepts(given: object) -> bool:
    return isinstance(given, QuerySet | Manager)


def bind(given: Any, transaction: Transaction) -> "BoundQuerySet":
    return BoundQuerySet(given.all(), transaction)


def from_description(description: dict[str, Any]) -> Any:
    if (loading := description["loading"]) is None:
        return None
    try:
        model = apps.get_model(description["model"])
    except LookupError:
        raise ModelNotInstalled(
            f"Django cannot find the model {description['model']}. Add its app to INSTALLED_APPS, and resume the job."
        ) from None
    queryset = QuerySet(model, using=description["alias"])
    queryset = queryset.prefetch_related(*loading["prefetch_related"])
    if related := loading["select_related"]:
        queryset = queryset.select_related(*([] if related is True else related))
    if fields := loading["fields"]:
        queryset = queryset.defer(*fields) if loading["defers"] else queryset.only(*fields)
    return queryset


class BoundQuerySet:
    def __init__(self, queryset: Any, transaction: Transaction) -> None:
        self._model, self._transaction = queryset.model, transaction
        # A router may send reads to a replica, whose rows could be out of date by the time that they are saved.
        self._alias = queryset._db or router.db_for_write(self._model, **queryset._hints)
        if (database := database_of(transaction, self._alias)) is None:
            raise UsageError(
                f"The QuerySet is on Django's database {self._alias!r}, which is not one of the job's databases. "
                "Run the job with manage.py batchwright, or name the same database in Batchwright's settings."
            )
        self.database, self._queryset = database, queryset.using(self._alias)
        self._key_fields = self._model._meta.pk_fields
        self.key = [field.attname for field in self._key_fields]
        self.is_in_key_order = not queryset.ordered and not queryset.query.is_sliced
        if part := self._part_without_key():
            raise UsageError(
                f"The QuerySet has {part}, so its rows cannot be read afresh by their keys. Filter by a subquery, "
                "as in filter(pk__in=…), or return list(queryset.values(…)) to store its rows as they are."
            )
        self._unlimited = self._queryset.all()
        self._unlimited._known_related_objects = {}  # These are instances from `start`, which would be out of date.
        self._unlimited.query.clear_limits()
        self._unlimited.query.clear_ordering(force=True)

    def describe(self) -> dict[str, Any]:
        queryset, query, label = self._queryset, self._queryset.query, self._model._meta.label
        names = [*(queryset._fields or ()), *(name for name in query.annotation_select if not queryset._fields)]
        records = label + (f" with {', '.join(sorted(map(str, names)))}" if names else "")
        is_simple = (
            queryset._iterable_class is ModelIterable
            and getattr(queryset, "_fetch_mode", None) == getattr(QuerySet(self._model), "_fetch_mode", None)
            and type(queryset)._fetch_all is QuerySet._fetch_all
            and not (query.annotation_select or query.extra or query._filtered_relations or query.select_for_update)
            and all(isinstance(lookup, str) for lookup in queryset._prefetch_related_lookups)
        )
        loading = {
            "select_related": query.select_related is True or list(_paths(query.select_related or {})),
            "prefetch_related": list(queryset._prefetch_related_lookups),
            "fields": sorted(query.deferred_loading[0]),
            "defers": query.deferred_loading[1],
        }
        annotations: dict[str, str] = {}
        for name, annotation in query.annotation_select.items():
            with suppress(EmptyResultSet, FullResultSet):
                sql, params = self._compiler(queryset).compile(annotation)
                annotations |= {name: self._with_values(sql, params)} if params else {}
        return {
            "records": records,
            "model": label,
            "alias": self._alias,
            "loading": loading if is_simple else None,
            "annotations": annotations,
            "prefetch_values": self._prefetch_values(),
        }

    def keep_values_of(self, description: dict[str, Any]) -> None:
        if self._prefetch_values() != description["prefetch_values"]:
            raise QueryChanged(
                "start was called again to learn how to load a chunk, and a Prefetch now filters by other values. "
                "Take such a value, for instance a cut-off time, as a parameter of the job."
            )
        query, vendor = self._unlimited.query, connections[self._alias].vendor
        for name, sql in description["annotations"].items():
            # The copy keeps the expression's converters, and compiles to the SQL that it had at the start.
            annotation = query.annotations[name] = query.annotations[name].copy()
            setattr(annotation, f"as_{vendor}", lambda *_, sql=sql, **__: (sql.replace("%", "%%"), []))
        query._annotation_select_cache = None

    def _prefetch_values(self) -> str:
        """Return a digest of the values in the queries of the Prefetch objects."""
        found = []
        for lookup in self._queryset._prefetch_related_lookups:
            if (queryset := getattr(lookup, "queryset", None)) is not None:
                with suppress(EmptyResultSet):
                    found += [repr(getattr(value, "obj", value)) for value in self._compiler(queryset).as_sql()[1]]
        return sha256(repr(sorted(found)).encode()).hexdigest()

    def _compiler(self, queryset: Any) -> Any:
        return queryset.query.chain().get_compiler(connection=connections[self._alias])

    def keys(self) -> Iterator[Key]:
        keys = self._only_keys(self._queryset)
        yield from map(self._plain, (keys.order_by(*self.key) if self.is_in_key_order else keys).iterator())

    def filter_sql(self) -> str:
        compiler = self._compiler(self._only_keys(self._unlimited))
        try:
            sql, params = compiler.as_sql()
        except EmptyResultSet:
            return "SELECT NULL WHERE 1 = 0"
        clock = compiler.compile(Now())[0]
        if clock in sql:  # The database's present time is written in too.
            now = self._with_values(*compiler.compile(Value(timezone.now(), DateTimeField())))
            sql = sql.replace(clock, now)
        return self._with_values(sql, params)

    def _with_values(self, sql: str, params: Any) -> str:
        connection = connections[self._alias]
        if connection.vendor != "sqlite":
            return str(connection.ops.compose_sql(sql, params))
        literals: list[str] = []
        with connection.cursor() as cursor:
            for start in range(0, len(params), _QUOTED_AT_ONCE):
                some = params[start : start + _QUOTED_AT_ONCE]
                literals += cursor.execute(f"SELECT {', '.join(['quote(%s)'] * len(some))}", some).fetchone()
        # The space keeps a negative number from making a comment of the minus before it.
        return str(sql % tuple(f" {literal}" for literal in literals))

    def fetch(self, keys: list[Key], filter_sql: str) -> list[tuple[Key, Any]]:
        records = self._records(self._within(self._unlimited, keys, filter_sql))
        return [(self._plain(key), record) for key, record in records]

    def _plain(self, key: Key) -> Key:
        """Return a key in plain values, since a custom field may give objects that cannot be stored."""
        return tuple([field.get_prep_value(part) for field, part in zip(self._key_fields, key, strict=True)])

    def _records(self, queryset: Any) -> list[tuple[Key, Any]]:
        if queryset._fields is None:
            return [(tuple(getattr(each, name) for name in self.key), each) for each in queryset]
        kind, names = queryset._iterable_class, [f"batchwright_key_{place}" for place in range(len(self.key))]
        rows = queryset.annotate(**{name: F(field) for name, field in zip(names, self.key, strict=True)})
        if issubclass(kind, ValuesIterable):
            return [(tuple(map(row.pop, names)), row) for row in rows]
        query = queryset.query
        fields = [*(queryset._fields or (*query.extra_select, *query.values_select))]
        fields += [name for name in query.annotation_select if name not in fields]
        make: Any = tuple
        if kind is FlatValuesListIterable:
            make = itemgetter(0)
        elif kind is NamedValuesListIterable:
            make = create_namedtuple_class(*fields)._make
        return [(row[len(fields) :], make(row[: len(fields)])) for row in rows.values_list(*fields, *names)]

    def matching(self, keys: list[Key], filter_sql: str) -> list[Key]:
        found = self._within(QuerySet(self._model, using=self._alias), keys, filter_sql).values_list(*self.key)
        return list(map(self._plain, found))

    def without_filter(self) -> "BoundQuerySet | None":
        query = self._unlimited.query
        joins_many = any(
            getattr(join, "join_field", None) and not join.join_field.concrete for join in query.alias_map.values()
        )
        if joins_many and (query.annotation_select or self._unlimited._fields is not None):
            return None
        unfiltered = self._unlimited.all()
        unfiltered.query.clear_where()
        return BoundQuerySet(unfiltered, self._transaction)

    def _only_keys(self, queryset: Any) -> Any:
        keys = queryset.values_list(*self.key)
        keys.query.select_for_update, keys._prefetch_related_lookups = False, ()
        return keys

    def _within(self, queryset: Any, keys: list[Key], filter_sql: str) -> Any:
        """Narrow a QuerySet to those of the keys that the stored SQL matches.

        The keys are tested inside the subquery, so that the database does not work out all its rows for every chunk.
        """
        connection, fields = connections[self._alias], self._key_fields
        quote, table = connection.ops.quote_name, self._model._meta.db_table
        columns = ", ".join(f"{quote(table)}.{quote(field.column)}" for field in fields)
        names = ", ".join(f"k{place}" for place in range(len(fields)))
        rows = ", ".join([f"({', '.join(['%s'] * len(fields))})"] * len(keys))
        listed = f"SELECT * FROM (VALUES {rows}) AS given" if len(fields) > 1 else ", ".join(["%s"] * len(keys))
        matching = f"WITH matching ({names}) AS ({filter_sql.replace('%', '%%')}) SELECT * FROM matching"
        params = [
            field.get_db_prep_value(part, connection, prepared=True)
            for key in keys
            for field, part in zip(fields, key, strict=True)
        ]
        return queryset.extra(where=[f"({columns}) IN ({matching} WHERE ({names}) IN ({listed}))"], params=params)

    def _part_without_key(self) -> str | None:
        """Return the part of the QuerySet that makes a row depend on other rows of the model, if it has one."""
        queryset, query = self._queryset, self._queryset.query
        if query.combinator:
            return f"{query.combinator}()"
        if query.distinct_fields:
            return "distinct() on some fields"
        if any(getattr(each, "contains_over_clause", False) for each in (*query.annotations.values(), query.where)):
            return "a window function"
        if queryset._fields is None:
            return None
        if isinstance(query.group_by, tuple) and not self._has_key(query.group_by):
            return "values() that are grouped"
        return "distinct() values" if query.distinct and not self._has_key(query.select) else None

    def _has_key(self, columns: tuple[Any, ...]) -> bool:
        targets = [getattr(getattr(column, "source", column), "target", None) for column in columns]
        return all(field in targets for field in self._key_fields)


def _paths(related: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the arguments of `select_related` that Django has stored as this tree."""
    for name, further in related.items():
        yield from _paths(further, f"{prefix}{name}__") if further else [prefix + name]
