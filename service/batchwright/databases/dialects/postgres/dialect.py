"""PostgreSQL's SQL, and how values are bound there."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from batchwright.databases.dialect import Connection, ConnectionOptions, Dialect, RunMany
from batchwright.databases.dialects.postgres import catalogue, loading, receipts
from batchwright.databases.dialects.postgres.address import parse_address
from batchwright.databases.dialects.postgres.arrays import are_distinct, array_literal, array_of
from batchwright.databases.dialects.postgres.connection import PostgresConnection
from batchwright.databases.dialects.postgres.dumping import to_argument
from batchwright.databases.dialects.postgres.observer import PostgresObserver
from batchwright.databases.dialects.postgres.replication import read_replicas
from batchwright.databases.dialects.postgres.schema import PostgresSchema
from batchwright.databases.mode import TransactionMode
from batchwright.databases.replicas import Replicas
from batchwright.databases.sql import Bind, Parsed, Statement
from batchwright.databases.tokens import Tokenizer
from batchwright.databases.types import Address, Carried, Column, Original, Table, Write

_BEFORE_A_TEST = ("(", ",", "WHERE", "AND", "OR", "NOT", "WHEN", "ON", "HAVING", "SELECT")
_BEFORE_A_VALUE, _OPERATORS = ("=", "<>", "!=", "(", ",", "IN"), ("+", "-", "*", "/", "^", "%", "::")
_TAKING_ANY_TYPE = {
    *("CONCAT", "CONCAT_WS", "FORMAT", "NUM_NULLS", "NUM_NONNULLS", "TO_JSON", "TO_JSONB"),
    *("JSON_BUILD_OBJECT", "JSONB_BUILD_OBJECT", "JSON_BUILD_ARRAY", "JSONB_BUILD_ARRAY"),
}
_CLOCKS = (
    *("now(", "clock_timestamp(", "statement_timestamp(", "transaction_timestamp(", "timeofday("),
    *("current_timestamp", "localtimestamp", "current_time", "localtime"),
)
_UUIDS = ("gen_random_uuid(", "uuid_generate_v1(", "uuid_generate_v4(", "uuidv4(", "uuidv7(")


class PostgresDialect(Dialect):
    name = sqlglot_name = "postgres"
    sqlalchemy_url = "postgresql+psycopg://"
    sqlalchemy_options = {"use_native_hstore": False}
    tokenize = Tokenizer(
        r"[eE]'(?:[^'\\]|\\.|'')*' | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)", has_nested_comments=True
    )
    is_local_file = has_one_writer = False
    has_originals = writes_sets = has_notifications = has_replicas = True
    insert_modifier = " OVERRIDING SYSTEM VALUE"

    def parse_address(self, text: str) -> Address:
        return parse_address(text)

    def connect(self, address: Address, options: ConnectionOptions) -> Connection:
        return PostgresConnection(self, address, options)

    def observer(self, connection: Connection, mode: TransactionMode) -> PostgresObserver:
        assert isinstance(connection, PostgresConnection)
        return PostgresObserver(connection, mode)

    def schema(self, connection: Connection) -> PostgresSchema:
        assert isinstance(connection, PostgresConnection)
        return PostgresSchema(connection, takes_nullable_keys=True)

    def replicas(self, connection: Connection) -> Replicas:
        return read_replicas(connection)

    def placeholder(self, number: int) -> str:
        return f"${number}"

    def bind_value(self, where: Bind, value: Any, statement: Parsed) -> tuple[str, Any]:
        """Return the SQL and the argument for a bind, with a cast where the statement implies no type.

        psycopg sends text and None without a type, which fails in places such as `:name IS NULL`.
        """
        is_tested = where.after in ("IS", "ISNULL", "NOTNULL") and where.before in _BEFORE_A_TEST
        is_argument = where.token.inside in _TAKING_ANY_TYPE and {where.before, where.after} <= {"(", ",", ")"}
        if is_tested or is_argument:
            plain = value.value if type(value) is Carried else value
            if is_tested and isinstance(plain, list):
                return "{0}::text", "a list"
            if isinstance(plain, str | None):
                return "{0}::text", plain
        if type(value) is float and where.before in _BEFORE_A_VALUE and where.after not in _OPERATORS:
            # The wrapper makes the connection ask whether the parameter is a `real`.
            return "{0}", Carried(value, None)
        return "{0}", value

    def list_test(self, membership: str, items: list[str]) -> str:
        if items:
            return super().list_test(membership, items)
        return "= ANY('{}')" if membership == "IN" else "<> ALL('{}')"

    def bind_column(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        if column.has_originals or column.type_id == loading.REAL or list in set(map(type, values)):
            return [to_argument(each, column.type_id, column.name, is_required=column.is_required) for each in values]
        return values

    def keys_predicate(
        self, columns: list[str], types: list[str], keys: list[Any], first: int
    ) -> tuple[str, list[Any]]:
        if len(columns) == 1 and not types[0].endswith("[]"):
            return f"{columns[0]} = ANY(${first}::{types[0]}[])", [array_literal(keys)]
        parts = list(zip(*keys, strict=True)) if len(columns) > 1 else [tuple(keys)]
        arrays = ", ".join(f"${number}::text[]" for number in range(first, first + len(parts)))
        casts = ", ".join(f"c{number}::{kind}" for number, kind in enumerate(types))
        given = f"unnest({arrays}) AS given ({', '.join(f'c{number}' for number in range(len(parts)))})"
        return f"({', '.join(columns)}) IN (SELECT {casts} FROM {given})", list(map(array_literal, parts))

    def constants(self, now: datetime) -> Mapping[str, str]:
        return {
            **dict.fromkeys(_CLOCKS, f"'{now}'"),
            **dict.fromkeys(_UUIDS, f"'{'0' * 32}'"),
            **dict.fromkeys(("random(", "nextval(", "currval(", "lastval(", "txid_current(", "pg_backend_pid("), "'0'"),
        }

    def load(self, original: Original) -> Any:
        return loading.load(original)

    def describe(self, connection: Connection, table: str) -> Table | None:
        return catalogue.describe(connection, table)

    def table_names(self, connection: Connection) -> list[str]:
        return catalogue.table_names(connection)

    def view_query(self, connection: Connection, view: Table) -> str:
        return catalogue.view_query(connection, view)

    def has_namesakes(self, connection: Connection, names: set[str]) -> bool:
        return catalogue.has_namesakes(connection, names)

    def key_types(self, connection: Connection, statement: Statement) -> list[str]:
        assert isinstance(connection, PostgresConnection)
        oids = connection.result_types(statement._replace(sql=f"SELECT * FROM ({statement.sql}) AS keys LIMIT 0"))
        return [connection.fetch("SELECT format_type($1, -1)", [oid]).rows[0][0] for oid in oids]

    def is_full_scan(self, connection: Connection, statement: Statement) -> bool:
        # Unless sequential scans are off, the planner ignores a small table's index.
        connection.fetch("SAVEPOINT batchwright_plan; SET LOCAL enable_seqscan = off")
        plan = connection.run(statement._replace(sql=f"EXPLAIN {statement.sql}")).rows
        connection.fetch("ROLLBACK TO batchwright_plan")
        return not any("Index Cond" in line or "TID Cond" in line for (line,) in plan)

    def write(self, connection: Connection, write: Write, run_many: RunMany) -> int:
        """Write all rows in one statement if that has the same effect as one for each row, and else row by row."""
        columns, split = (*write.columns, *write.key), len(write.columns)
        values = [self.bind_column(*pair) for pair in zip(columns, zip(*write.rows, strict=True), strict=True)]
        arrays = list(filter(None, map(array_of, values, columns))) if len(write.rows) > 1 else []
        # Of two rows with one key, the later must win.
        may_repeat = write.key and not (write.has_distinct_keys or are_distinct(values[split:], write.key))
        if len(arrays) < len(columns) or may_repeat:
            placeholders = [self.placeholder(number) for number in range(1, len(columns) + 1)]
            return run_many(self.write_sql(write, placeholders), list(zip(*values, strict=True)))
        placeholders = [f"${number}{array.cast}" for number, array in enumerate(arrays, 1)]
        aliases = [f"c{number}" for number in range(len(arrays))]
        expressions = [f"given.{alias}{array.item_cast}" for alias, array in zip(aliases, arrays, strict=True)]
        sql = self.write_sql(write, expressions, f"unnest({', '.join(placeholders)}) AS given ({', '.join(aliases)})")
        return run_many(sql, [[array.argument for array in arrays]])

    def receipt_tables(self, connection: Connection, *, create: bool) -> list[str]:
        try:
            return receipts.usable_tables(connection) or ([receipts.create(connection)] if create else [])
        except connection.DriverError as error:
            raise connection.receipts_unusable(error, receipts.remedy()) from None

    def receipts_definition(self, table: str) -> str:
        return receipts.definition(table)


DIALECT = PostgresDialect()
