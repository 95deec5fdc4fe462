"""`update` sets what the job changed, all of that, and nothing else."""

import json
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import pytest

from batchwright import Batchable, Query, Queueable, RequestJob, Stateful
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over, within_a_chunk

ALL = "SELECT * FROM person ORDER BY id"
KEYED = Query(ALL, key="id")
STORED = {
    "snapshot": Query(ALL, snapshot=True),
    "list": lambda ctx: ctx.db.query(ALL),
    "copies": lambda ctx: ({**row} for row in ctx.db.stream(ALL)),
}
RENAMINGS = {
    "in place": lambda record: record.update(name=record["name"] + "!") or record,
    "merged": lambda record: record | {"name": record["name"] + "!"},
    "unpacked": lambda record: {**record, "name": record["name"] + "!"},
    "by hand": lambda record: {"id": record["id"], "name": record["name"] + "!", "email": record["email"]},
}


@pytest.fixture
def people(db):
    db.execute(
        "CREATE TABLE person (id int PRIMARY KEY, name text, email text, boss int, n int)",
        "INSERT INTO person VALUES (1, 'a', 'a@', 2, 0), (2, 'b', 'b@', 3, 0), (3, 'c', 'c@', 1, 0)",
    )
    return db


def after_edits(db, edits, source, act, *bases):
    """Run a job, with somebody else's edits between Preparing and its first chunk."""

    class Edited:
        __slots__ = ()

        def before_job(self, ctx):
            db.execute(*edits)

    class Job(Edited, RequestJob if bases else Batchable):
        def start(self, ctx):
            return source(ctx) if callable(source) else source

        def execute(self, ctx, records):
            act(ctx, records)

        def process(self, ctx, request):
            act(ctx, [request.input])

    return run(Job, db=db.url)


@pytest.mark.parametrize(
    ("source", "renaming", "verb", "bases"),
    [
        ("snapshot", "in place", "update", ()),
        ("snapshot", "unpacked", "update", (RequestJob,)),
        ("snapshot", "merged", "upsert", ()),
        ("list", "by hand", "update", ()),
        ("list", "in place", "upsert", (RequestJob,)),
        ("copies", "unpacked", "update", ()),
    ],
)
def test_an_edit_after_preparing_stays_or_fails_its_record_alone(people, source, renaming, verb, bases):
    def act(ctx, records):
        ctx.db.execute("UPDATE person SET n = n + 1 WHERE id IN :ids", {"ids": [record["id"] for record in records]})
        rows = [
            {name: row[name] for name in ("id", "name", "email")} if renaming == "unpacked" else row for row in records
        ]
        getattr(ctx.db, verb)("person", list(map(RENAMINGS[renaming], rows)), key="id")

    edits = ["UPDATE person SET email = 'new@' WHERE id = 1", "UPDATE person SET name = 'edited' WHERE id = 2"]
    ran = after_edits(people, edits, STORED[source], act, *bases)
    assert outcomes(ran) == ["Succeeded", "Conflict", "Succeeded"]
    assert "person.name" in ran.requests[1].message
    assert people.execute("SELECT name, email, n FROM person ORDER BY id") == [
        ("a!", "new@", 1),
        ("edited", "b@", 0),
        ("c!", "c@", 1),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_that_was_edited_since_is_not_archived_as_it_was_and_deleted(people, order):
    def act(ctx, records):
        for step in [partial(ctx.db.insert, "archive"), partial(ctx.db.delete, "person", key="id")][::order]:
            step(records)

    people.execute("CREATE TABLE archive AS SELECT * FROM person WHERE id = 0")
    ran = after_edits(people, ["UPDATE person SET email = 'new@' WHERE id = 2"], STORED["snapshot"], act)
    assert outcomes(ran) == ["Succeeded", "Conflict", "Succeeded"]
    assert (people.column("SELECT email FROM person"), people.column("SELECT id FROM archive ORDER BY id")) == (
        ["new@"],
        [1, 3],
    )


def test_a_change_made_in_start_is_written(people):
    def source(ctx):
        for row in ctx.db.stream(ALL):
            yield {"boss": row["boss"], "staff": [RENAMINGS["in place"](row)]}

    def act(ctx, groups):
        ctx.db.update("person", [row for group in groups for row in group["staff"]], key="id")

    ran = after_edits(
        people, ["UPDATE person SET email = 'new@'", "UPDATE person SET name = 'x' WHERE id = 3"], source, act
    )
    assert outcomes(ran) == ["Succeeded", "Succeeded", "Conflict"]
    assert people.execute("SELECT name, email FROM person ORDER BY id") == [
        ("a!", "new@"),
        ("b!", "new@"),
        ("x", "new@"),
    ]


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("SELECT id, name FROM staging", "ABC"),
        ("SELECT person.id, staging.name FROM person JOIN staging ON staging.id = person.id", "ABC"),
        ("SELECT me.id, boss.name FROM person me JOIN person boss ON boss.id = me.boss", "bca"),
        ("WITH p AS (SELECT * FROM person) SELECT a.id, b.name FROM p a, p b WHERE b.id = a.boss", "bca"),
        ("SELECT id, (SELECT name FROM person boss WHERE boss.id = person.boss) AS name FROM person", "bca"),
        ("SELECT * FROM (SELECT boss AS id, name FROM person) AS turned", "cab"),
        ("SELECT id, upper(name) AS name FROM person", "ABC"),
        ("SELECT id, email AS name FROM person", ["a@", "b@", "c@"]),
        ("SELECT id, name FROM staging EXCEPT SELECT id, name FROM person", "ABC"),
        ("SELECT * FROM bosses WHERE id = 1 UNION SELECT * FROM bosses WHERE id > 1", "bca"),
        ("SELECT * FROM bosses", "bca"),
    ],
)
def test_a_value_from_anywhere_else_is_written_though_the_job_left_it_alone(people, sql, names, snapshot):
    people.execute(
        "CREATE TABLE staging AS SELECT id, upper(name) AS name FROM person",
        "CREATE VIEW bosses AS SELECT me.id, boss.name FROM person me JOIN person boss ON boss.id = me.boss",
    )
    ran = run_over(
        people, Query(sql, key="id", snapshot=snapshot), lambda ctx, rows: ctx.db.update("person", rows, key="id")
    )
    assert (ran.job.outcome, people.column("SELECT name FROM person ORDER BY id")) == ("Success", list(names))


def test_a_key_that_matches_several_rows_writes_them_all(people):
    def act(ctx, records):
        ctx.db.update("person", [{"n": record["n"], "name": record["name"]} for record in records], key="n")

    run_over(people, Query("SELECT * FROM person WHERE id = 1", key="id"), act)
    assert people.column("SELECT name FROM person") == ["a"] * 3


def test_a_new_dict_with_another_key_is_written_in_full(people):
    def act(ctx, records):
        ctx.db.update("person", [{**records[0], "id": 2}], key="id")

    run_over(people, KEYED, act)
    assert people.column("SELECT email FROM person ORDER BY id") == ["a@", "a@", "c@"]


@pytest.mark.parametrize("copy", [lambda record: record, lambda row: {name: row[name] for name in ("id", "name", "n")}])
def test_a_value_that_the_job_sets_back_is_written(people, copy):
    def act(ctx, records):
        first, second, third = map(copy, records)
        ctx.db.execute("UPDATE person SET n = 5")
        first["n"] = 0
        ctx.db.update("person", [first], key="id")
        for name in ("other", "b"):
            second["name"] = name
            ctx.db.update("person", [second], key="id")
        ctx.db.update("person", [{"id": 3, "name": "other"}, {"id": 3, "name": third["name"]}], key="id")

    assert run_over(people, KEYED, act).job.outcome == "Success"
    assert (
        people.column("SELECT name FROM person ORDER BY id"),
        people.value("SELECT n FROM person WHERE id = 1"),
    ) == (list("abc"), 0)


def with_a_trigger(db):
    """Create the table `note`, with a trigger that changes the row of `person` that has a new note's id."""
    change = "UPDATE person SET name = 'noted', n = n + 1 WHERE id = new.id"
    db.execute("CREATE TABLE note (id int)")
    if db.is_postgres:
        db.execute(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {change}; RETURN new; END $$")
    action = "EXECUTE FUNCTION f()" if db.is_postgres else f"BEGIN {change}; END"
    db.execute(f"CREATE TRIGGER t AFTER INSERT ON note FOR EACH ROW {action}")
    return db


@pytest.mark.parametrize("bases", [(), (RequestJob,)])
@pytest.mark.parametrize("source", [KEYED, STORED["snapshot"]])
def test_what_the_jobs_own_trigger_changed_is_kept_or_set_back_and_is_no_conflict(people, source, bases):
    def act(ctx, records):
        ctx.db.insert("note", [{"id": record["id"]} for record in records])
        for record in records:
            record["name"] = record["email"][0]
        ctx.db.update("person", records, key="id")

    assert run_over(with_a_trigger(people), source, act, *bases).job.outcome == "Success"
    assert people.execute("SELECT name, n FROM person ORDER BY id") == [("a", 1), ("b", 1), ("c", 1)]


def test_a_copy_that_may_or_may_not_mean_to_set_a_value_back_is_refused(people):
    def act(ctx, records):
        ctx.db.insert("note", [{"id": 1}])
        ctx.db.update("person", [{**record, "name": "new"} for record in records], key="id")

    ran = run_over(with_a_trigger(people), KEYED, act, batch_size=1)
    assert (outcomes(ran), "person.n " in ran.requests[0].message) == (["UsageError", "Succeeded", "Succeeded"], True)


@pytest.mark.parametrize(
    "reset", [lambda row: row | {"n": 0}, lambda row: {**row, "n": 0}, lambda row: {"id": row["id"], "n": 0}]
)
def test_setting_what_a_snapshot_has_is_a_conflict_where_the_row_has_moved_on(people, reset):
    def act(ctx, records):
        ctx.db.update("person", list(map(reset, records)), key="id")

    ran = after_edits(people, ["UPDATE person SET n = 5 WHERE id = 2"], STORED["snapshot"], act)
    assert outcomes(ran) == ["Succeeded", "Conflict", "Succeeded"]


def test_a_row_that_comes_twice_may_get_the_same_text_but_not_the_same_sum(people):
    def act(ctx, records):
        for record in records:
            record.update({"name": "paid"} if record["id"] == 1 else {"n": record["n"] + 1})
        ctx.db.update("person", records, key="id")

    twice = Query("SELECT a.* FROM person a, person b WHERE a.id < 3 AND b.id < 3 ORDER BY a.id", snapshot=True)
    assert outcomes(run_over(people, twice, act, batch_size=1)) == ["Succeeded"] * 3 + ["Conflict"]


def test_a_snapshot_does_not_bring_a_deleted_row_back(people):
    def act(ctx, records):
        ctx.db.upsert("person", records, key="id")

    ran = after_edits(people, ["DELETE FROM person WHERE id = 2"], STORED["snapshot"], act)
    assert (outcomes(ran), people.value("SELECT count(*) FROM person")) == (["Succeeded", "Conflict", "Succeeded"], 2)


def test_a_row_that_is_read_again_is_written_as_a_copy_of_that_reading(people):
    def act(ctx, records):
        [now] = ctx.db.query("SELECT * FROM person WHERE id = :id", records[0])
        ctx.db.update("person", [{**now, "n": now["n"] + 1}], key="id")

    ran = after_edits(people, ["UPDATE person SET n = -1"], STORED["snapshot"], act, RequestJob)
    assert (ran.job.outcome, people.column("SELECT n FROM person")) == ("Success", [0] * 3)


@pytest.mark.parametrize("snapshot", [False, True])
def test_an_input_does_not_write_back_its_own_form_of_what_it_left_alone(db, snapshot):
    class Typed(Batchable):
        @dataclass
        class Input:
            id: int
            name: str
            code: int
            at: datetime
            tidied: str
            unread: str | None = None

            def __post_init__(self):
                self.tidied = self.tidied.lower()

        def start(self, ctx):
            return Query("SELECT id, name, code, at, tidied FROM t", key="id", snapshot=snapshot)

        def execute(self, ctx, records):
            ctx.db.update("t", [replace(record, name="new") for record in records], key="id")

    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY, name text, code text, at text, tidied text, unread text)",
        "INSERT INTO t VALUES (1, 'old', '001', '2024-03-30T12:00:00.123Z', 'UP', NULL)",
        "INSERT INTO t SELECT 2, name, code, at, tidied, 'precious' FROM t",
    )
    assert outcomes(run(Typed, db=db.url, batch_size=1)) == ["Succeeded", "UsageError"]
    assert db.execute("SELECT name, code, at, tidied, unread FROM t ORDER BY id") == [
        ("new", "001", "2024-03-30T12:00:00.123Z", "up", None),
        ("old", "001", "2024-03-30T12:00:00.123Z", "UP", "precious"),
    ]


@pytest.mark.parametrize("by_sql", [True, False])
def test_a_request_sees_what_an_earlier_one_of_its_transaction_did_to_its_row(people, by_sql):
    def act(ctx, records):
        [record] = records
        record["n"] += 1
        ctx.db.update("person", [record], key="id")
        if by_sql:
            ctx.db.execute("UPDATE person SET n = n + 10 WHERE id = :boss", record)
        else:
            [boss] = ctx.db.query("SELECT id, n FROM person WHERE id = :boss", record)
            ctx.db.update("person", [boss | {"n": boss["n"] + 10}], key="id")

    assert run_over(people, KEYED, act, RequestJob).job.outcome == "Success"
    assert people.column("SELECT n FROM person") == [11] * 3


def test_only_changed_columns_are_set_and_an_unchanged_row_is_still_touched(sqlite):
    sqlite.with_items(3).execute(
        "CREATE TABLE fired (what TEXT)",
        "CREATE TRIGGER a AFTER UPDATE ON item BEGIN INSERT INTO fired VALUES ('row ' || new.id); END",
        "CREATE TRIGGER b AFTER UPDATE OF done ON item BEGIN INSERT INTO fired VALUES ('done ' || new.id); END",
    )

    def act(ctx, records):
        records[0]["name"], records[1]["done"] = "new", 0.0
        assert ctx.db.update("item", records, key="id") == 3

    assert run_over(sqlite, Query("SELECT * FROM item", key="id"), act).job.outcome == "Success"
    assert sorted(sqlite.column("SELECT what FROM fired")) == ["done 2", "row 1", "row 2", "row 3"]


def test_a_row_of_another_table_is_not_taken_for_a_failed_record_with_its_id(people):
    def act(ctx, records):
        for record in records:
            if record["id"] == 2:
                ctx.fail(record, "no good")
        ctx.db.update("item", [{"id": 2, "name": "wanted"}], key="id")

    run_over(people.with_items(2), Query("SELECT id, boss AS item FROM person", key="id"), act)
    assert people.names() == {"item": 1, "wanted": 1}


DOCUMENTS = ["null", None, '"123"', "[]", '{"k": 1, "p": 12345678901234567.89}']


@pytest.fixture
def documents(postgres):
    values = ", ".join(
        f"({id}, {'NULL' if text is None else repr(text)}, '1 mon', '[0:1]={{1,2}}')"
        for id, text in enumerate(DOCUMENTS)
    )
    postgres.execute(
        "CREATE TABLE t (id int PRIMARY KEY, doc jsonb, period interval, list int[])",
        "CREATE TABLE archive (number int, payload jsonb)",
        f"INSERT INTO t VALUES {values}",
    )
    return postgres


EVERY_DOCUMENT = Query("SELECT * FROM t", key="id")


def test_job_code_gets_plain_values(documents):
    def act(ctx, records):
        last = records[-1]
        assert [type(value) for value in (*last.values(), last["doc"]["p"])] == [int, dict, timedelta, list, float]
        assert [record["doc"] for record in records[:4]] == [None, None, "123", []]

    assert run_over(documents, EVERY_DOCUMENT, act).job.outcome == "Success"


@pytest.mark.parametrize("copy", [lambda doc: doc, dict, deepcopy, lambda doc: json.loads(json.dumps(doc))])
def test_editing_one_key_of_a_document_keeps_the_others_digits(documents, copy):
    def act(ctx, records):
        for record in records:
            record["doc"] = copy(record["doc"])
            record["doc"]["k"] = [True]
            record["list"].append(3)
        ctx.db.update("t", records, key="id")

    run_over(documents, Query("SELECT * FROM t WHERE id = 4", snapshot=True), act)
    assert documents.execute("SELECT doc::text, list::text FROM t WHERE id = 4") == [
        ('{"k": [true], "p": 12345678901234567.89}', "[0:2]={1,2,3}")
    ]


@pytest.mark.parametrize("by_statement", [False, True])
@pytest.mark.parametrize(
    ("value", "text"), [([], "[]"), (["a", 1.5], '["a", 1.5]'), ('{"a": 1}', '{"a": 1}'), ("7", "7"), (None, None)]
)
def test_a_value_that_job_code_made_is_json_and_its_text_is_json_text(documents, value, text, by_statement):
    def act(ctx, records):
        rows = [{"id": record["id"], "doc": value} for record in records]
        ctx.db.execute("UPDATE t SET doc = :doc WHERE id = :id", rows) if by_statement else ctx.db.update(
            "t", rows, key="id"
        )

    assert run_over(documents, EVERY_DOCUMENT, act, batch_size=1).job.outcome == "Success"
    assert documents.column("SELECT DISTINCT doc::text FROM t") == [text]


def test_assigning_a_field_means_the_value_though_it_equals_what_was_read(documents):
    def act(ctx, records):
        records[0]["doc"], records[0]["period"] = None, timedelta(days=30)
        ctx.db.update("t", records, key="id")

    run_over(documents, EVERY_DOCUMENT, act, RequestJob)
    assert documents.execute("SELECT DISTINCT doc::text, period::text FROM t") == [(None, "30 days")]


def test_a_value_that_the_job_never_took_from_its_record_is_its_own(documents):
    def act(ctx, records):
        ctx.db.insert("archive", [{"number": records[0]["id"], "payload": None}])
        ctx.db.update("t", [{"id": records[0]["id"], "doc": None, "period": timedelta(days=30)}], key="id")

    assert run_over(documents, EVERY_DOCUMENT, act, RequestJob).job.outcome == "Success"
    assert documents.execute("SELECT DISTINCT doc::text, period::text, payload::text FROM t, archive") == [
        (None, "30 days", None)
    ]


def test_a_job_can_turn_json_nulls_into_sql_nulls(documents):
    def act(ctx, records):
        ctx.db.update("t", [{"id": record["id"], "doc": None} for record in records if record["doc"] is None], key="id")

    run_over(documents, EVERY_DOCUMENT, act)
    assert documents.column("SELECT doc::text FROM t ORDER BY id") == [None, *DOCUMENTS[1:]]


def test_a_string_from_within_a_document_stays_a_string(postgres):
    def act(ctx):
        [row] = ctx.db.query("""SELECT '{"zip": "12345", "more": ["7", "true"]}'::jsonb AS doc""")
        ctx.db.insert("t", [{"doc": value} for value in (row["doc"]["zip"], *row["doc"]["more"], "7")])

    postgres.execute("CREATE TABLE t (doc jsonb)")
    assert (within_a_chunk(postgres, act), postgres.column("SELECT doc FROM t")) == (None, ["12345", "7", "true", 7])


def test_what_start_could_not_store_with_its_origin_is_refused(documents, monkeypatch):
    def message_of(source):
        return run_over(documents, source, lambda ctx, records: None).job.extended_status

    assert "JSON null" in message_of(lambda ctx: [(row["id"], row["doc"]) for row in ctx.db.query("SELECT * FROM t")])
    monkeypatch.setattr("batchwright.databases.reads._GENERATION_BYTES", 1)
    many = "SELECT n, n::text AS text FROM generate_series(1, 2000) AS n"
    assert "yield each copy" in message_of(lambda ctx: [dict(row) for row in ctx.db.stream(many)])
    assert message_of(lambda ctx: (dict(row) for row in ctx.db.stream(many))) is None


def test_a_loop_that_cleans_every_field_keeps_what_it_does_not_change(documents):
    def act(ctx, records):
        for record in records:
            for name, value in record.items():
                record[name] = value.strip() if isinstance(value, str) else value
        ctx.db.update("t", records, key="id")

    run_over(documents, EVERY_DOCUMENT, act)
    assert documents.column("SELECT doc::text FROM t ORDER BY id") == DOCUMENTS


def test_a_json_null_is_copied_under_another_name_or_refused(documents):
    def act(ctx, records):
        ctx.db.insert("archive", [{"number": record["id"], "payload": record["doc"]} for record in records])

    assert run_over(documents, EVERY_DOCUMENT, act).job.outcome == "Success"
    assert documents.column("SELECT payload::text FROM archive ORDER BY number") == DOCUMENTS
    alone = run_over(documents, EVERY_DOCUMENT, act, RequestJob)
    assert (outcomes(alone), "JSON null" in alone.requests[0].message) == (["UsageError"] + ["Succeeded"] * 4, True)


def test_records_that_are_converted_to_an_input_keep_their_values(documents):
    class Typed(Batchable):
        @dataclass
        class Input:
            id: int
            doc: Any
            period: timedelta
            list: list[int]

        def start(self, ctx):
            return EVERY_DOCUMENT

        def execute(self, ctx, records):
            ctx.db.insert("t", [replace(record, id=record.id + 10) for record in records])

    assert run(Typed, db=documents.url).job.extended_status is None
    assert documents.execute("SELECT doc::text, period::text, list::text FROM t WHERE id >= 10 ORDER BY id") == [
        (text, "1 mon", "[0:1]={1,2}") for text in DOCUMENTS
    ]


def test_rows_keep_their_values_in_the_state(documents):
    class Collect(Batchable, Stateful):
        rows: list[dict[str, Any]] = []

        def start(self, ctx):
            return Query("SELECT id AS number, doc AS payload FROM t", key="number")

        def execute(self, ctx, records):
            self.rows += records

        def finish(self, ctx):
            ctx.db.insert("archive", self.rows)

    assert run(Collect, db=documents.url, batch_size=2).job.outcome == "Success"
    assert documents.column("SELECT payload::text FROM archive ORDER BY number") == DOCUMENTS


def test_a_value_that_json_would_change_is_not_passed_to_another_job(documents):
    class Archive(Queueable):
        rows: list[dict[str, Any]]

        def execute(self, ctx):
            ctx.db.insert("archive", self.rows)

    source = Query("SELECT id AS number, doc AS payload FROM t", key="number")
    ran = run_over(documents, source, lambda ctx, rows: ctx.enqueue(Archive(rows=rows)), RequestJob)
    assert outcomes(ran) == ["UsageError", "Succeeded", "UsageError", "Succeeded", "UsageError"]
    assert documents.column("SELECT payload::text FROM archive ORDER BY number") == [None, "[]"]


def test_originals_outlast_a_long_stream_and_do_not_pile_up(postgres, monkeypatch):
    from batchwright.databases import originals

    # The table is for the whole process, and earlier tests may have left it large.
    monkeypatch.setattr(originals, "_entries", {})
    monkeypatch.setattr(originals, "_bytes_until_sweep", 0)

    def act(ctx):
        [kept] = (row["doc"] for row in ctx.db.query("SELECT '[1.50]'::jsonb AS doc"))
        assert sum(
            len(row["doc"]) for row in ctx.db.stream("SELECT '[1.50]'::jsonb AS doc FROM generate_series(1, 30000)")
        )
        assert len(originals._entries) < 20_000
        ctx.db.insert("t", [{"doc": {"kept": kept}}])

    postgres.execute("CREATE TABLE t (doc jsonb)")
    assert (within_a_chunk(postgres, act), postgres.value("SELECT doc::text FROM t")) == (None, '{"kept": [1.50]}')


def test_a_correction_leaves_the_rest_of_the_row_as_it_was_read(local, documents, tmp_path):
    (tmp_path / "jobs.py").write_text(
        "from batchwright import *\n"
        "class Mend(RequestJob):\n"
        "    def start(self, ctx):\n"
        "        return Query('SELECT * FROM t WHERE id = 0', snapshot=True)\n"
        "    def process(self, ctx, request):\n"
        "        assert request.input['list'] == [7]\n"
        "        ctx.db.update('t', [request.input], key='id')\n"
    )
    client = local(jobs=[str(tmp_path / "jobs.py")], db=documents).client
    id = client.wait(client.submit("Mend").id).id
    client.correct(id, 1, client.request(id, 1).input | {"list": [7]})
    assert client.wait(client.retry(id).id).outcome == "Success"
    assert documents.execute("SELECT doc::text, period::text, list FROM t WHERE id = 0") == [("null", "1 mon", [7])]


@pytest.mark.parametrize("source", [KEYED, STORED["snapshot"]], ids=["keyed", "snapshot"])
@pytest.mark.parametrize("verb", ["update", "delete"])
@pytest.mark.parametrize("step", [1, 10], ids=["another row's key", "no row's key"])
def test_a_record_whose_key_was_edited_is_not_written_to_another_row(people, source, verb, step):
    def renumber(ctx, records):
        records[0]["id"] += step
        getattr(ctx.db, verb)("person", records[:1], key="id")

    before = people.execute(ALL)
    ran = run_over(people, source, renumber)
    assert (outcomes(ran), people.execute(ALL)) == (["UsageError"] * 3, before)
    assert "The job changed id in a record" in ran.requests[0].message
