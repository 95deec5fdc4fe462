"""The behaviour that every dialect must have, whether it is reached directly or through a connection pooler."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from batchwright import Batchable, Query, RequestJob
from batchwright.databases import receipts
from batchwright.databases.dialect import ConnectionOptions
from batchwright.databases.errors import Superseded
from batchwright.databases.pool import Pool
from batchwright.databases.registry import parse_address
from batchwright.databases.types import ReceiptRow
from batchwright.testing import run
from tests.support.chunks import outcomes, run_over, within_a_chunk


@pytest.fixture
def db(any_db):
    return any_db


def test_the_write_helpers(db):
    def act(ctx):
        assert ctx.db.insert("ITEM", [{"ID": 3, "Name": "c"}, {"id": 4}]) == 2
        assert ctx.db.update("item", [{"id": 1, "name": "a"}, {"id": 99, "name": "nobody"}], key="id") == 1
        assert ctx.db.upsert("item", [{"id": 4, "name": "d"}, {"id": 5, "name": None}], key="id") == 2
        assert ctx.db.delete("item", [{"id": 2, "name": "ignored"}], key="id") == 1
        assert (
            ctx.db.execute("UPDATE item SET done = :done WHERE id = :id", [{"id": 1, "done": 7}, {"id": 3, "done": 8}])
            == 2
        )

    assert within_a_chunk(db.with_items(2), act) is None
    assert db.execute("SELECT * FROM item ORDER BY id") == [(1, "a", 7), (3, "c", 8), (4, "d", 0), (5, None, 0)]


def test_of_two_rows_with_one_key_the_later_wins(db):
    def act(ctx):
        ctx.db.update("item", [{"id": 1, "name": name} for name in "abcde"], key="id")
        ctx.db.upsert("item", [{"id": 2, "name": name} for name in "vwxyz"], key="id")

    assert within_a_chunk(db.with_items(1), act) is None
    assert db.column("SELECT name FROM item ORDER BY id") == ["e", "z"]


def test_binds_and_lists(db):
    def act(ctx):
        sql = "SELECT Id, ':not_a_bind 100%' AS Text FROM item WHERE id IN :ids AND id NOT IN :none -- :nor_this"
        assert ctx.db.query(sql, {"ids": [2, 9], "none": []}) == [{"Id": 2, "Text": ":not_a_bind 100%"}]
        assert [row["id"] for row in ctx.db.stream("SELECT id FROM item ORDER BY id")] == list(range(1, 6))

    assert within_a_chunk(db.with_items(5), act) is None


def test_names_are_quoted(db):
    db.execute('CREATE TABLE "odd ""table""; --" ("select" TEXT, "a b%" TEXT)')
    assert within_a_chunk(db, lambda ctx: ctx.db.insert('odd "table"; --', [{"select": "x", "a b%": "'); --"}])) is None
    assert db.execute('SELECT * FROM "odd ""table""; --"') == [("x", "'); --")]


@pytest.mark.parametrize(
    ("act", "advice"),
    [
        (lambda db: db.insert("items", [{"id": 9}]), "Did you mean 'item'?"),
        (lambda db: db.insert("item; DROP TABLE item", [{"id": 9}]), "There is no table"),
        (lambda db: db.update("item", [{"id": 1, "nme": "x"}], key="id"), "Did you mean 'name'?"),
        (lambda db: db.update("item", [{"name": "x"}], key="id"), "no value for the key"),
        (lambda db: db.query("SELECT :a", {"b": 1}), ":a"),
        (lambda db: db.commit(), "commits each chunk itself"),
        (lambda db: db.execute("COMMIT"), "cannot run COMMIT"),
        (lambda db: db.connection.commit(), "cannot commit"),
        (lambda db: db.connection.connection.driver_connection.commit(), "cannot commit"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(db, act, advice):
    def write_then_act(ctx):
        ctx.db.execute("UPDATE item SET name = 'changed'")
        act(ctx.db)

    assert advice in within_a_chunk(db.with_items(1), write_then_act)
    assert db.names() == {"item": 1}


def test_an_edit_committed_during_a_chunk_is_not_overwritten(db):
    edits = ["UPDATE item SET name = 'edited'"]

    class Append(Batchable):
        def start(self, ctx):
            return Query("SELECT id, name FROM item", key="id")

        def execute(self, ctx, records):
            if edits:
                db.execute(edits.pop())
            ctx.db.update("item", [record | {"name": record["name"] + "!"} for record in records], key="id")

    assert run(Append, db=db.with_items(1).url).requests[0].attempts == 1
    assert db.names() == {"edited!": 1}


@pytest.mark.parametrize("odd", ['a "quote"', "back\\slash", '","', "NULL", "", " {a,b} ", "line\nbreak", "žluť", None])
def test_a_column_of_text_arrives_as_it_is(db, odd):
    def act(ctx):
        ctx.db.update("item", [{"id": 1, "name": odd}, {"id": 2, "name": "plain"}], key="id")

    assert within_a_chunk(db.with_items(2), act) is None
    assert db.column("SELECT name FROM item ORDER BY id") == [odd, "plain"]


def test_a_receipt_and_its_void_exclude_each_other(db, tmp_path):
    first, second = (ReceiptRow(attempt, 0, "job", 1, b"report '\\ \x00") for attempt in ("first", "it's"))
    pool = Pool("default", parse_address(db.with_items(1).url), ConnectionOptions(None, tmp_path, 10))

    def append(receipt):
        with pool.borrow() as connection:
            connection.begin(write=True)
            connection.fetch("UPDATE item SET name = name || '!'")
            connection.commit(receipt)

    assert receipts.settle(pool, [first._replace(report=None)]) == []
    with pytest.raises(Superseded):
        append(first)
    append(second)
    assert receipts.settle(pool, [second._replace(report=None)]) == [second.report]
    receipts.sweep(pool, "job", 2)
    pool.disconnect()
    assert (db.names(), db.column("SELECT attempt FROM batchwright_receipts")) == ({"item!": 1}, ["first"])


@pytest.mark.parametrize("rows", [1, 2])
def test_upsert_takes_a_partial_unique_index_for_its_key(db, rows):
    db.execute(
        "CREATE TABLE t (email text, n int, gone text)",
        "CREATE UNIQUE INDEX live ON t (email) WHERE gone IS NULL AND email <> '%:x'",
        "INSERT INTO t VALUES ('a0', 0, 'yes'), ('a0', 0, NULL)",
    )
    given = [{"email": f"a{number}", "n": 7} for number in range(rows)]
    assert within_a_chunk(db, lambda ctx: ctx.db.upsert("t", given, key="email")) is None
    assert (
        db.execute("SELECT * FROM t ORDER BY email, n")
        == [("a0", 0, "yes"), ("a0", 7, None), ("a1", 7, None)][: rows + 1]
    )


@pytest.mark.parametrize(
    ("condition", "params", "ids"),
    [
        ("(:p IS NULL OR name = :p)", {"p": None}, [1, 2, 3]),
        ("(:p IS NULL OR name = :p)", {"p": "nobody"}, []),
        (":p IS NULL OR id = :p", {"p": None}, [1, 2, 3]),
        (":p IS NOT NULL AND id = :p", {"p": 2}, [2]),
        ("id IN (:p)", {"p": [1, 3]}, [1, 3]),
        ("id NOT IN (:p)", {"p": 1}, [2, 3]),
        ("id IN :p OR name = 'IN ()'", {"p": []}, []),
        ("id * 30 < :p", {"p": Decimal(100)}, [1, 2, 3]),
        ("id * 50 < :p", {"p": Decimal(100)}, [1]),
        ("id * 50 <= :p", {"p": Decimal("100.50")}, [1, 2]),
        ("id + 0 BETWEEN :p AND :q", {"p": Decimal(4) / 3, "q": Decimal("2.0")}, [2]),
        ("id + 0 IN :p", {"p": [Decimal(1), Decimal("3.0")]}, [1, 3]),
        ("id / :p = 1.5", {"p": Decimal(2)}, [3]),
        ("coalesce(:p, 0) > id", {"p": Decimal("1.5")}, [1]),
    ],
)
def test_a_bind_means_the_same_on_every_database(db, condition, params, ids):
    sql = f"SELECT id FROM item WHERE {condition} ORDER BY id"

    def act(ctx, records):
        assert [row["id"] for row in ctx.db.query(sql, params)] == ids

    ran = run_over(db.with_items(3), Query(sql, key="id", params=params), act)
    assert (ran.job.outcome, [request.key for request in ran.requests]) == ("Success", ids)


def test_a_decimal_keeps_its_digits_in_a_text_column(db):
    amounts = [Decimal("1.10"), Decimal("12345678901234567890.123456789"), Decimal(7)]

    def act(ctx):
        ctx.db.insert("t", [{"a": amount} for amount in amounts])
        ctx.db.execute("INSERT INTO t (a) VALUES (:a)", [{"a": amount} for amount in amounts])
        ctx.db.execute("UPDATE t SET b = coalesce(:b, NULL) WHERE a = '1.10'", {"b": amounts[0]})

    db.execute("CREATE TABLE t (a text, b text)")
    assert within_a_chunk(db, act) is None
    assert db.execute("SELECT * FROM t ORDER BY a") == [
        row for amount in amounts for row in [(str(amount), "1.10" if amount == amounts[0] else None)] * 2
    ]


@pytest.mark.parametrize("bases", [(), (RequestJob,)])
def test_threads_of_job_code_share_the_transaction(db, bases):
    def act(ctx, records):
        rows = [{"id": 20 * record + part} for record in records for part in range(20)]
        with ThreadPoolExecutor(4) as threads:
            assert sum(threads.map(lambda row: ctx.db.insert("item", [row]), rows)) == len(rows)

    ran = run_over(db.with_items(0), range(30), act, *bases, batch_size=5)
    assert (ran.job.outcome, db.value("SELECT count(*) FROM item")) == ("Success", 600)


def test_a_helper_call_that_fails_keeps_none_of_its_rows_though_the_error_is_caught(db):
    def act(ctx, records):
        with suppress(Exception):
            ctx.db.insert("item", [{"id": 2}, {"id": 1, "name": "taken"}])

    run_over(db.with_items(1), [1], act)
    assert db.column("SELECT id FROM item") == [1]


def test_a_record_can_be_failed_for_the_error_that_its_write_met(db):
    def act(ctx, records):
        for record in records:
            try:
                ctx.db.insert("item", [{"id": record}])
            except Exception as error:
                ctx.fail(record, str(error))

    assert outcomes(run_over(db.with_items(1), [2, 1, 3], act)) == ["Succeeded", "RecordFailed", "Succeeded"]
    assert db.column("SELECT id FROM item ORDER BY id") == [1, 2, 3]
