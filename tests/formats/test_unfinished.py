"""Work that an earlier version left unfinished is finished by this one, exactly once."""

from contextlib import closing

import pytest

from batchwright import Client, Refusal
from batchwright_events.store import FORMAT
from tests.formats import unfinished
from tests.formats.unfinished import HOME, ROWS


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_killed_and_paused_jobs_a_schedule_and_a_token_go_on(request, kind, format):
    with unfinished.home(request.getfixturevalue("postgres_server") if kind == "postgres" else None) as db:
        unfinished.unpack(format, db)
        assert db.execute("SELECT sum(chunks), sum(requests), sum(tally) FROM item") == [(189, 7, 50)]
        with closing(unfinished.serve(db)) as service:
            client = service.client
            service.ledger = service.ledger and db.url
            assert client.job("JOB-000001").status == "Paused"
            client.resume("JOB-000001")
            tally, requests, chunks, stamp = jobs = [client.wait(f"JOB-{number:06}", 120) for number in (1, 2, 3, 4)]
            assert [(job.outcome, job.succeeded) for job in jobs] == [("Success", ROWS)] * 3 + [("Success", 1)]
            assert db.execute("SELECT DISTINCT chunks, requests, tally FROM item") == [(1, 1, 1)]
            assert (tally.result, chunks.counters) == ([ROWS * (ROWS + 1) // 2, ROWS], {"rows": ROWS})
            assert [client.report(job.id).recovered for job in (requests, chunks)] == [1, 1]
            assert (stamp.schedule, db.column("SELECT job FROM stamp").count(stamp.id)) == ("every minute", 1)
            with Client(service.url, (HOME / "auditor-token").read_text()) as auditor:
                assert auditor.job(tally.id).outcome == "Success"
                with pytest.raises(Refusal, match="operator"):
                    auditor.submit("Stamp")
