from contextlib import closing

import pytest

from batchwright.databases import receipts
from batchwright.databases.address import parse_address
from batchwright.databases.pool import Pool
from batchwright.databases.troubles import Superseded


def test_a_worker_that_wakes_after_its_attempt_was_settled_cannot_commit(db, tmp_path):
    receipt = receipts.Receipt("attempt", 0, "job", 1, b"report")
    with closing(Pool("default", parse_address(db.with_items(1).url), None, tmp_path, 10)) as pool:
        assert receipts.settle(pool, [receipt._replace(report=None)]) == []
        with pool.borrow() as connection, pytest.raises(Superseded):
            connection.begin(write=True)
            connection.fetch("DELETE FROM item")
            receipts.write(connection, receipt)
    assert db.names() == {"item": 1}


def test_postgres_ends_a_transaction_that_idles_after_its_receipt(postgres, tmp_path):
    def idle_limit():
        return connection.fetch("SHOW idle_in_transaction_session_timeout").rows[0][0]

    with closing(Pool("default", parse_address(postgres.url), None, tmp_path, 10)) as pool, pool.borrow() as connection:
        receipts.prepare(pool)
        connection.begin(write=True)
        receipts.write(connection, receipts.Receipt("attempt", 0, "job", 1, b"report"))
        assert idle_limit() == "10s"
        connection.commit()
        assert idle_limit() == "0"
