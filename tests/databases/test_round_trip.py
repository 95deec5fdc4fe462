"""A job must leave in every row the same text as plain SQL does, whatever the columns hold.

Each case draws a table from its own seed. The job runs on one copy of it, and a statement of SQL on another.
"""

import os
import random
from copy import deepcopy
from itertools import product

import pytest

from batchwright import Batchable, Query, RequestJob
from batchwright.testing import run
from tests.support import column_types

ROWS, COLUMNS = 30, 24
SEED = os.environ.get("TABLE_SEED", "")

# These are the ways in which job code hands a record on.
COPIES = {
    "itself": lambda record: record,
    "merged": lambda record: record | {},
    "unpacked": lambda record: {**record},
    "deep copy": deepcopy,
    "deep copy of a dict": lambda record: deepcopy(dict(record)),
}
SOURCES = {
    "keyed": lambda ctx, sql: Query(sql, key="id"),
    "snapshot": lambda ctx, sql: Query(sql, snapshot=True),
    "list": lambda ctx, sql: ctx.db.query(sql),
    "generator": lambda ctx, sql: (dict(row) for row in ctx.db.stream(sql)),
}


class Tables:
    """Four random tables: `source` and `target` for the job, `expected_source` and `expected_target` for plain SQL."""

    def __init__(self, db, chance):
        self.db = db
        choice = list(column_types.postgres_columns() if db.is_postgres else column_types.sqlite_columns())
        always = [column for column in choice if column[0] in ("jsonb", "interval")]
        self._columns = always + chance.sample(choice, min(COLUMNS, len(choice)))
        self.names = [f"c{number}" for number in range(len(self._columns))]
        self.given = ", ".join(["id", "name", "note", *self.names])
        self._chance = chance
        if db.is_postgres:
            name = db.url.rpartition("/")[2]
            db.execute(*column_types.POSTGRES_SETUP, f"ALTER DATABASE {name} SET timezone = 'Europe/Amsterdam'")
        identity = "int GENERATED ALWAYS AS IDENTITY" if db.is_postgres else "int"
        columns = ", ".join(f"{name} {kind}" for name, (kind, _) in zip(self.names, self._columns, strict=True))
        db.execute(
            *(
                f"CREATE TABLE {table} (id int PRIMARY KEY, name text, note text, serial {identity}, "
                f"doubled int GENERATED ALWAYS AS (id * 2) STORED, {columns})"
                for table in ("source", "target", "expected_source", "expected_target")
            )
        )
        self.fill("source")

    def fill(self, table):
        drawn = [self._draw(literals) for _, literals in self._columns]
        rows = (
            f"({id}, '{table}', 'note', {', '.join(cells)})" for id, cells in enumerate(zip(*drawn, strict=True), 1)
        )
        self.db.execute(*(f"INSERT INTO {table} ({self.given}) VALUES {row}" for row in rows), self.copy(table, table))

    def copy(self, source, target):
        overriding = "OVERRIDING SYSTEM VALUE" * self.db.is_postgres
        columns = f"{self.given}, serial"
        return f"INSERT INTO expected_{target} ({columns}) {overriding} SELECT {columns} FROM {source}"

    def texts(self, table):
        shown = "{0}::text" if self.db.is_postgres else "typeof({0}) || ' ' || quote({0}) || ' ' || hex({0})"
        names = ["id", "name", "note", "serial", "doubled", *self.names]
        kinds = ["", "", "", "", "", *(kind for kind, _ in self._columns)]
        rows = self.db.execute(f"SELECT {', '.join(map(shown.format, names))} FROM {table}")
        return {(row[0], name, kind): text for row in rows for name, kind, text in zip(names, kinds, row, strict=True)}

    def _draw(self, literals):
        """Return a column's cells in random order, with NULL and each of the literals at least once."""
        cells = ["NULL", *literals, *self._chance.choices(literals, k=ROWS)][:ROWS]
        self._chance.shuffle(cells)
        return cells


def touch_one_column(tables):
    edit = "UPDATE {} SET note = 'edited after Preparing' WHERE id % 2 = 0"
    tables.db.execute("UPDATE expected_source SET name = name || '!'", edit.format("expected_source"))

    def write(db, rows):
        for row in rows:
            row["name"] += "!"
        db.update("source", rows, key="id")

    return write, edit.format("source")


def copy_to_another_table(tables):
    tables.db.execute(tables.copy("source", "target"))
    return lambda db, rows: db.insert("target", rows), None


def copy_by_statement(tables):
    tables.db.execute(f"INSERT INTO expected_target ({tables.given}) SELECT {tables.given} FROM source ORDER BY id")
    binds = ", ".join(f":{name}" for name in tables.given.split(", "))
    return lambda db, rows: db.execute(f"INSERT INTO target ({tables.given}) VALUES ({binds})", rows), None


def update_from_another(tables):
    tables.fill("target")
    changes = ", ".join(f"{name} = source.{name}" for name in ["name", *tables.names])
    tables.db.execute(f"UPDATE expected_target SET {changes} FROM source WHERE source.id = expected_target.id")
    return lambda db, rows: db.update("target", rows, key="id"), None


CHANGES = [touch_one_column, copy_to_another_table, update_from_another, copy_by_statement]


@pytest.mark.parametrize(("change", "source"), list(product(CHANGES, SOURCES)))
def test_a_job_leaves_what_plain_sql_does(any_db, change, source, request):
    chance = random.Random(request.node.name + SEED)
    for kind, batch_size in [(Batchable, 200), (Batchable, 1), (RequestJob, 200)]:
        tables = Tables(any_db, chance)
        write, edit = change(tables)
        style = chance.choice(list(COPIES))
        ran = run(job_of(kind, SOURCES[source], COPIES[style], write, edit), db=any_db.url, batch_size=batch_size)
        assert (ran.job.extended_status, ran.job.succeeded) == (None, ROWS), (kind, style)
        for table in ("source", "target"):
            assert tables.texts(table) == tables.texts(f"expected_{table}"), (kind, style)
        any_db.execute(
            *(f"DROP TABLE {prefix}{table}" for prefix in ("", "expected_") for table in ("source", "target"))
        )
        if any_db.is_postgres:
            any_db.execute("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")


def job_of(kind, source, copy, write, edit):
    class Change(kind):
        def start(self, ctx):
            return source(ctx, "SELECT * FROM source ORDER BY id")

        def before_job(self, ctx):
            if edit:
                ctx.db.execute(edit)

        def execute(self, ctx, records):
            write(ctx.db, list(map(copy, records)))

        def process(self, ctx, request):
            write(ctx.db, [copy(request.input)])

    return Change
