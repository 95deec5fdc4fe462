import psycopg
import pytest
from sqlalchemy import text

from batchwright import Batchable
from batchwright.refusal import Unavailable
from batchwright.testing import run


def test_a_connection_that_is_lost_as_sqlalchemy_first_uses_it_fails_no_record(postgres):
    postgres.with_items(1)

    class Cut(Batchable):
        def execute(self, ctx, records):
            ctx.db.execute("UPDATE item SET done = done + 1")
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
            ctx.db.session.execute(text("SELECT 1"))

    with pytest.raises(Unavailable, match="cannot be reached"):
        run(Cut, records=[1], db=postgres.url)
    assert postgres.column("SELECT done FROM item") == [0]


def test_an_outage_that_psycopg_hides_behind_its_own_error_fails_no_record(postgres, monkeypatch):
    def executemany(cursor, *args, **options):
        """Fail as psycopg does about once in a hundred times when the server stops a pipeline."""
        try:
            psycopg.Cursor(cursor.connection).execute("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(5)")
        except psycopg.Error:
            raise psycopg.OperationalError("cannot exit pipeline mode while busy")  # noqa: B904

    class Cut(Batchable):
        def execute(self, ctx, records):
            ctx.db.session.execute(text("UPDATE item SET done = 1 WHERE id = :id"), [{"id": id} for id in records])

    monkeypatch.setattr(psycopg.Cursor, "executemany", executemany)
    with pytest.raises(Unavailable, match="canceling statement"):
        run(Cut, records=[1, 2], db=postgres.with_items(2).url)
