"""Job code, and triggers, that take a lock and then read what the lock protects."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest
import sqlalchemy

from batchwright import Query, Refusal, RequestJob
from tests.support.chunks import run_over, within_a_chunk

ITEMS = Query("SELECT id, name, done FROM item", key="id")
INVOICE = "CREATE TABLE invoice (id serial PRIMARY KEY, number int)"
NEXT_NUMBER = "SELECT coalesce(max(number), 0) + 1 AS number FROM invoice"
NUMBERS = "SELECT number FROM invoice WHERE number > 0 ORDER BY id"
NUMBERING = (
    "CREATE FUNCTION next_number() RETURNS int LANGUAGE plpgsql AS "
    f"$$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN ({NEXT_NUMBER}); END $$",
    "CREATE FUNCTION set_number() RETURNS trigger LANGUAGE plpgsql AS "
    "$$ BEGIN NEW.number := next_number(); RETURN NEW; END $$",
)
TRIGGER = "CREATE TRIGGER number BEFORE INSERT ON invoice FOR EACH ROW EXECUTE FUNCTION set_number()"
LOCK = "SELECT pg_advisory_xact_lock(1)"


def as_another_program(work, *args):
    with ThreadPoolExecutor(1) as other:
        other.submit(Context().run, work, *args).result()


def invoicing_meanwhile(db, act):
    """Return job code before which, on every try, another program takes the next number."""

    def after_the_other(ctx, records):
        as_another_program(db.execute, f"INSERT INTO invoice (number) {NEXT_NUMBER}")
        act(ctx)

    return after_the_other


def assert_is_refused_and_right_at_read_committed(db, act, *bases):
    refused = run_over(db, ITEMS, invoicing_meanwhile(db, act), *bases)
    assert (refused.job.status, refused.job.pending, db.column(NUMBERS)) == ("Failed", 1, [1])
    assert refused.job.extended_status.endswith("Then resume.")
    ran = run_over(db, ITEMS, invoicing_meanwhile(db, act), *bases, isolation_level="read committed")
    assert (ran.job.outcome, db.column(NUMBERS)) == ("Success", [1, 2, 3])


@pytest.mark.parametrize(
    "lock",
    [
        LOCK,
        "SELECT FROM item WHERE id = 1 FOR UPDATE",
        "TABLE item FOR\nSHARE",
        "SELECT FROM invoice FOR UPDATE",
        "LOCK invoice",
        "SELECT take_lock()",
    ],
)
@pytest.mark.parametrize(
    "insert",
    [
        lambda ctx: ctx.db.insert("invoice", ctx.db.query(NEXT_NUMBER)),
        lambda ctx: ctx.db.connection.execute(sqlalchemy.text(f"INSERT INTO invoice (number) {NEXT_NUMBER}")),
    ],
    ids=["helper", "orm"],
)
def test_a_read_after_a_lock_never_misses_what_its_last_holder_wrote(any_postgres, lock, insert):
    any_postgres.with_items(1).execute(INVOICE, f"CREATE FUNCTION take_lock() RETURNS void LANGUAGE sql AS '{LOCK}'")
    any_postgres.execute("INSERT INTO invoice (number) VALUES (0)")
    assert_is_refused_and_right_at_read_committed(any_postgres, lambda ctx: (ctx.db.execute(lock), insert(ctx)))


def insert_invoice(ctx):
    ctx.db.execute("INSERT INTO invoice DEFAULT VALUES")


def function(name, body):
    return f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$"


PERFORM_LOCK = LOCK.replace("SELECT", "PERFORM")
PLAIN_NEXT = f"CREATE FUNCTION plain_next() RETURNS int LANGUAGE sql AS '{NEXT_NUMBER}'"
BY_FUNCTIONS = {
    "trigger": ([TRIGGER], lambda ctx: ctx.db.insert("public.Invoice", [{"number": 0}])),
    "function": ([], lambda ctx: ctx.db.insert("invoice", ctx.db.query("SELECT next_number() AS number"))),
    "block": (
        [],
        lambda ctx: ctx.db.execute("DO $$ BEGIN INSERT INTO invoice (number) VALUES (next_number()); END $$"),
    ),
    "default": (["ALTER TABLE invoice ALTER number SET DEFAULT next_number()"], insert_invoice),
    "view": (
        [TRIGGER, "CREATE VIEW bill AS TABLE invoice"],
        lambda ctx: ctx.db.execute("INSERT INTO bill DEFAULT VALUES"),
    ),
    "row lock": (
        [
            function("by_row", f"PERFORM FROM item FOR UPDATE; NEW.number := ({NEXT_NUMBER})"),
            TRIGGER.replace("set_number", "by_row"),
        ],
        insert_invoice,
    ),
    "lock in a block": (
        [],
        lambda ctx: ctx.db.execute(f"DO $$ BEGIN {PERFORM_LOCK}; INSERT INTO invoice (number) {NEXT_NUMBER}; END $$"),
    ),
    "read in a callee": (
        [
            PLAIN_NEXT,
            function("calls", f"{PERFORM_LOCK}; NEW.number := plain_next()"),
            TRIGGER.replace("set_number", "calls"),
        ],
        insert_invoice,
    ),
    "read in a default": (
        [PLAIN_NEXT, "ALTER TABLE invoice ALTER number SET DEFAULT plain_next()"],
        lambda ctx: (ctx.db.execute(LOCK), insert_invoice(ctx)),
    ),
    "two triggers": (
        [
            function("locks", PERFORM_LOCK),
            function("reads", f"NEW.number := ({NEXT_NUMBER})"),
            *(TRIGGER.replace("set_number", name).replace("number", name) for name in ("locks", "reads")),
        ],
        insert_invoice,
    ),
    "dynamic lock": (
        [
            function("built", f"EXECUTE format('LOCK %I', TG_TABLE_NAME); NEW.number := ({NEXT_NUMBER})"),
            TRIGGER.replace("set_number", "built"),
        ],
        insert_invoice,
    ),
    "table lock": (
        [
            function("by_table", f"LOCK invoice IN EXCLUSIVE MODE; NEW.number := ({NEXT_NUMBER})"),
            TRIGGER.replace("set_number", "by_table"),
        ],
        insert_invoice,
    ),
    "deferred": (
        [
            function(
                "late", "IF NEW.number IS NULL THEN UPDATE invoice SET number = next_number() WHERE id = NEW.id; END IF"
            ),
            "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON invoice INITIALLY DEFERRED "
            "FOR EACH ROW EXECUTE FUNCTION late()",
        ],
        insert_invoice,
    ),
    "cascade": (
        [
            TRIGGER,
            function("bill", "INSERT INTO invoice DEFAULT VALUES"),
            "CREATE TABLE part (item int REFERENCES item ON DELETE CASCADE)",
            "CREATE TRIGGER bill AFTER DELETE ON part FOR EACH ROW EXECUTE FUNCTION bill()",
            "INSERT INTO part VALUES (1)",
        ],
        lambda ctx: ctx.db.delete("item", [{"id": 1}], key="id"),
    ),
}


@pytest.mark.parametrize("bases", [(), (RequestJob,)])
@pytest.mark.parametrize(("schema", "act"), BY_FUNCTIONS.values(), ids=BY_FUNCTIONS)
def test_nor_does_a_function_that_takes_the_lock(postgres, schema, act, bases):
    postgres.with_items(1).execute(INVOICE, *NUMBERING, *schema)
    assert_is_refused_and_right_at_read_committed(postgres, act, *bases)


@pytest.mark.parametrize("read", ["DELETE FROM invoice", "SELECT FROM invoice ORDER BY number DESC LIMIT 1 FOR UPDATE"])
def test_a_delete_or_another_lock_reads_too(postgres, read):
    def act(ctx, records):
        ctx.db.execute(LOCK)
        ctx.db.execute(read)
        insert_invoice(ctx)

    postgres.with_items(1).execute(INVOICE)
    assert (run_over(postgres, ITEMS, act).job.status, postgres.column("SELECT id FROM invoice")) == ("Failed", [])


ADD_ONE = "UPDATE item SET done = done + 1"
NEEDING_NO_CHOICE = {
    "read first": ([], [NEXT_NUMBER, ADD_ONE, LOCK, LOCK, "INSERT INTO invoice DEFAULT VALUES"]),
    "no row is locked": (
        [],
        ["SELECT FROM invoice FOR UPDATE", NEXT_NUMBER, "INSERT INTO invoice DEFAULT VALUES", ADD_ONE],
    ),
    "locks one of a join": (
        ["ALTER TABLE item ADD parent int REFERENCES parent"],
        ["SELECT FROM item AS i, parent FOR UPDATE OF i", NEXT_NUMBER, f"{ADD_ONE}, parent = 1"],
    ),
    "locked row is written": ([], ["SELECT FROM item FOR UPDATE", NEXT_NUMBER, ADD_ONE]),
    "trigger does not fire": ([TRIGGER], ["UPDATE invoice SET number = 1", NEXT_NUMBER, ADD_ONE]),
    "trigger reads nothing": (
        [function("only_locks", "PERFORM pg_advisory_xact_lock(1)"), TRIGGER.replace("set_number", "only_locks")],
        [ADD_ONE, "INSERT INTO invoice DEFAULT VALUES"],
    ),
    "comment": (
        [
            "ALTER TABLE invoice ADD item int REFERENCES parent",
            function("remarks", f"-- Runs on parent for update only.\n NULL; NEW.number := ({NEXT_NUMBER})"),
            TRIGGER.replace("set_number", "remarks"),
        ],
        ["INSERT INTO invoice (item) VALUES (1)", ADD_ONE],
    ),
}


@pytest.mark.parametrize(("schema", "statements"), NEEDING_NO_CHOICE.values(), ids=NEEDING_NO_CHOICE)
def test_other_jobs_are_not_refused(postgres, schema, statements):
    parent = ["CREATE TABLE parent (id int PRIMARY KEY)", "INSERT INTO parent VALUES (1)"]
    postgres.with_items(1).execute(INVOICE, *NUMBERING, *parent, *schema)
    assert within_a_chunk(postgres, lambda ctx: list(map(ctx.db.execute, statements))) is None
    assert postgres.value("SELECT done FROM item") == 1


def test_the_check_waits_for_no_other_table(postgres, holding):
    postgres.with_items(1).execute(INVOICE, *NUMBERING, TRIGGER, "CREATE VIEW bill AS TABLE invoice")
    with holding(postgres, "LOCK bill"):
        assert within_a_chunk(postgres, lambda ctx: ctx.db.execute(ADD_ONE)) is None


def test_a_refused_job_goes_on_once_it_has_a_level(serve, postgres):
    service = serve(postgres.with_items(400))
    job = service.run("BumpUnderLock")
    assert (job.status, job.pending, postgres.value("SELECT sum(done) FROM item")) == ("Failed", 400, 0)
    service.client.change(job.id, isolation_level="repeatable read")
    job = service.client.wait(service.client.resume(job.id).id, 60)
    assert (job.outcome, postgres.column("SELECT DISTINCT done FROM item")) == ("Success", [1])


def test_at_read_committed_a_lock_may_not_end_before_the_commit(postgres):
    def act(ctx, records):
        for sql in ("SELECT pg_advisory_lock(1)", ADD_ONE, "SELECT pg_advisory_unlock(1)"):
            ctx.db.execute(sql)

    ran = run_over(postgres.with_items(1), ITEMS, act, isolation_level="read committed")
    assert (ran.job.status, postgres.value("SELECT done FROM item")) == ("Failed", 0)
    assert "pg_advisory_xact_lock" in ran.job.extended_status


def test_an_undoable_job_cannot_run_at_read_committed(postgres):
    with pytest.raises(Refusal, match="undoable job cannot run"):
        within_a_chunk(postgres, print, undoable=True, isolation_level="read committed")


def test_an_upsert_does_not_bring_back_a_row_that_was_deleted_meanwhile(postgres):
    def act(ctx, records):
        as_another_program(postgres.execute, "DELETE FROM item")
        ctx.db.upsert("item", [record | {"done": 1} for record in records], key="id")

    ran = run_over(postgres.with_items(1), ITEMS, act)
    assert (ran.job.skipped, postgres.column("SELECT id FROM item")) == (1, [])
