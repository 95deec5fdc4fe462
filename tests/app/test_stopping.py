import os
import resource
import signal
import subprocess
import sys

from tests.support.services import ENVIRONMENT


def test_a_graceful_stop_takes_no_new_work_and_ends_what_outlasts_the_grace(process, sqlite, gate):
    service = process(db=sqlite.with_items(20), stop_grace_s=2)
    id = service.client.submit("Append", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
    held = gate.next()
    service.process.terminate()
    service.wait_for_log("stopping")
    assert [service.http.get(path).status_code for path in ("/healthz", "/readyz", f"/v1/jobs/{id}")] == [200, 503, 200]
    assert service.http.post(f"/v1/jobs/{id}/pause").json()["code"] == "stopping"
    held.wait_for_death()
    assert service.process.wait(30) == 0
    gate.open()
    service.start()
    assert (service.client.wait(id).outcome, sqlite.names()) == ("Success", {"item!": 20})


def test_a_second_signal_stops_at_once(process, sqlite, gate):
    service = process(db=sqlite.with_items(5), stop_grace_s=3_600)
    id = service.client.submit("Append", {"gate": gate.port, "at": ["written 1"]}).id
    gate.next()
    service.process.terminate()
    service.wait_for_log("stopping")
    assert service.stop(signal.SIGINT) == 130
    gate.open()
    service.start()
    assert (service.client.wait(id).outcome, sqlite.names()) == ("Success", {"item!": 5})


def test_a_ledger_that_cannot_be_written_acknowledges_nothing_and_recovers(process, sqlite, gate):
    service = process(db=sqlite.with_items(20))
    id = service.client.submit("Tally", {"gate": gate.port, "at": ["written 11"]}, batch_size=10).id
    gate.next()
    before = list(service.client.events())
    usual = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    gate.open()
    service.wait_for_log("ledger cannot be written")
    for reply in (service.http.post("/v1/jobs", json={"job": "Wait"}), service.http.get("/readyz")):
        assert (reply.status_code, reply.json()["code"]) == (503, "ledger_unwritable")
    assert list(service.client.events()) == before
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, usual)
    assert (service.client.wait(id).result, sqlite.names()) == (20, {"item!": 20})
    assert (service.http.get("/readyz").status_code, len(list(service.client.jobs()))) == (200, 1)


def test_a_log_that_cannot_be_written_stops_nothing(tmp_path):
    job = "from batchwright import RequestJob\nclass Loud(RequestJob):\n    def start(self, ctx): return range(9)\n"
    (tmp_path / "jobs.py").write_text(job + "    def process(self, ctx, request): print('into the void')\n")
    reading, writing = os.pipe()
    os.close(reading)
    args = [sys.executable, "-m", "batchwright", "run", "jobs.py"]
    done = subprocess.run(args, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=writing, text=True)
    os.close(writing)
    assert "9 succeeded" in done.stdout
