import json
import os
import signal
import threading
from contextlib import closing, suppress
from itertools import cycle

import httpx2
import pytest

from batchwright import Client
from batchwright.app.roles import Follower
from tests.support.cluster import Cluster
from tests.support.databases import Postgres
from tests.support.services import JOBS, TOKEN, command, verified


@pytest.fixture
def server():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def cluster(tmp_path):
    with closing(Cluster(tmp_path, 2)) as cluster:
        yield cluster


class SwitchingStreamClient(threading.Thread):
    """An SSE client that moves to the other instance after every 40 events, and whenever a connection fails."""

    def __init__(self, instances):
        super().__init__(daemon=True)
        self._urls, self.events = cycle(each.url for each in instances), []
        self.start()

    def run(self):
        while not self.events or self.events[-1]["data"].get("status") != "Completed":
            headers = {"Authorization": f"Bearer {TOKEN}", "Last-Event-ID": str(len(self.events))}
            with suppress(httpx2.HTTPError), httpx2.Client(headers=headers, timeout=1, verify=False) as http:
                with http.sse(f"{next(self._urls)}/v1/events/stream") as source:
                    for event in (event for event in source if event.data):
                        self.events.append(json.loads(event.data))
                        if len(self.events) % 40 == 0:
                            break
                continue
            threading.Event().wait(0.1)


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_job_survives_the_loss_of_leaders_a_dask_worker_and_the_database(server, cluster, process, tmp_path):
    db, ledger = server.create_database().with_items(200_000), server.create_database().url
    first, second = (process(folder=tmp_path / name, db=db, ledger=ledger, cluster=cluster.address) for name in "ab")
    stream = SwitchingStreamClient([first, second])
    id = second.client.submit("Append", threads=2).id

    def after_more_work(instance):
        done = instance.client.job(id).succeeded
        assert instance.until(id, lambda job: job.succeeded >= done + 2_000 and job.running).pending

    after_more_work(second)
    first.crash_and_restart()
    second.wait_for_log("leading")
    after_more_work(first)
    second.process.send_signal(signal.SIGSTOP)
    first.wait_for_log("leading")
    after_more_work(first)
    second.process.send_signal(signal.SIGCONT)
    second.wait_for_log("not leading")
    after_more_work(second)
    cluster.workers[0].kill()
    after_more_work(second)
    server.restart()
    cluster.add_workers(1)

    assert (second.client.wait(id).outcome, db.names()) == ("Success", {"item!": 200_000})
    assert db.column("SELECT job FROM finished") == [id]
    stream.join(60)
    assert [event["hash"] for event in stream.events] == [event.hash for event in first.client.events()]
    assert verified(tmp_path, ledger).problems == []


def test_a_follower_takes_commands_files_and_tokens_and_streams_every_status(local, postgres, tmp_path):
    leader, follower = (local(folder=tmp_path / name, ledger=postgres.url) for name in "ab")
    (tmp_path / "in.csv").write_text("do\nok\n")
    with Client(follower.url, follower.client.create_token("ops", "operator").token) as ops:
        id = ops.submit("Echo", file=tmp_path / "in.csv", start=False).id
        views = ops.watch(id)
        assert next(views).created_by == "ops"
        ops.start(id)
        assert list(dict.fromkeys(view.status for view in views)) == [
            "Holding",
            "Queued",
            "Preparing",
            "Processing",
            "Completed",
        ]
    assert (type(follower.service.role), follower.http.post(f"/v1/jobs/{id}/pause").status_code) == (Follower, 409)
    assert (leader.folder / "token").read_text() == (follower.folder / "token").read_text()
    leader.stop()
    assert follower.run("Wait").outcome == "Success"


def test_a_sqlite_ledger_moves_into_postgres_with_its_head_and_backs_up_from_there(local, postgres, tmp_path):
    service = local()
    job = service.run("Echo", records=["ok", "fail once"])
    service.stop()
    head = command("verify", cwd=tmp_path).stdout.splitlines()[1]
    assert command("migrate", postgres.url, cwd=tmp_path).stdout.strip() == head
    assert head in command("verify", cwd=tmp_path).stdout
    assert head in command("backup", "moved.ledger", cwd=tmp_path).stdout
    assert "ledger.sqlite" not in [path.name for path in service.folder.iterdir()]
    assert "is in PostgreSQL" in command("run", f"{JOBS}:Wait", cwd=tmp_path).stderr
    service.ledger = postgres.url
    service.start(ledger=postgres.url)
    assert service.client.job(job.id) == job
    retried = command("retry", 1, "--wait", "--ledger", postgres.url, cwd=tmp_path, env={"BATCHWRIGHT_TOKEN": TOKEN})
    assert retried.returncode == 0


def test_an_instance_rides_out_a_database_that_is_read_only_or_frozen(server, local, monkeypatch):
    monkeypatch.setattr("batchwright_events.postgres.link._TIMEOUT_S", 1.5)
    ledger = server.create_database()
    service, others = local(ledger=ledger.url), "FROM pg_stat_activity WHERE application_name = 'batchwright ledger'"
    with ledger.connect() as admin:
        admin.execute("ALTER DATABASE db1 SET default_transaction_read_only = on")
        admin.execute(f"SELECT pg_terminate_backend(pid) {others}")
        while not ledger.value("SELECT sum(xact_rollback) > 0 FROM pg_stat_database WHERE datname = 'db1'"):
            assert service.http.get("/healthz").status_code == 200
        admin.execute("ALTER DATABASE db1 RESET default_transaction_read_only")
    assert service.run("Wait").outcome == "Success"

    frozen = ledger.column(f"SELECT pid {others}")
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    status = service.http.get("/v1/jobs").status_code
    for pid in frozen:
        os.kill(pid, signal.SIGCONT)
    assert (status, service.run("Wait").outcome) == (503, "Success")
