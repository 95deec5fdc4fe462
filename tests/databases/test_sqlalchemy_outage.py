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
