import os
import signal

import pytest

from tests.support import hostile
from tests.support.gate import hold
from tests.support.services import JOBS

FILES = [JOBS, hostile.__file__]


@pytest.mark.parametrize(
    ("deed", "error_type", "message"),
    [
        ("sys.exit", "SystemExit", "3"),
        ("os._exit", "WorkerCrashed", "exited with code 0"),
        ("segfault", "WorkerCrashed", "Segmentation fault"),
        ("loop", "Timeout", "attempt_timeout_s = 1"),
        ("memory", "MemoryError", "worker_memory_mb = 256"),
        ("recursion", "RecursionError", "depth"),
        ("interrupt", "KeyboardInterrupt", ""),
        ("commit", "UsageError", "cannot run COMMIT"),
        ("commit the connection", "UsageError", "cannot commit"),
        ("close every file", "WorkerCrashed", "Its worker"),
        ("unstorable", "UnstorableValue", "type object"),
        ("unprintable", "Unprintable", "cannot be shown"),
        ("surrogate", "ValueError", "\\ud800"),
        ("long", "ValueError", "cut from 10,000,000 characters"),
        ("fork", None, ""),
        ("close output", None, ""),
        ("write to the pipe", None, ""),
    ],
)
def test_the_guilty_request_fails_alone(local, sqlite, deed, error_type, message):
    service = local(
        jobs=FILES, db=sqlite.with_items(3), attempt_timeout_s=1 if deed == "loop" else 60, worker_memory_mb=256
    )
    job = service.run("Hostile", records=[None, deed, None])
    before, guilty, after = service.client.requests(job.id)
    assert (job.status, before.status, guilty.error_type, after.status) == (
        "Completed",
        "Succeeded",
        error_type,
        "Succeeded",
    )
    assert message in (guilty.message or "")
    assert sqlite.column("SELECT name FROM item") == ["item!", "item" if error_type else "item!", "item!"]
    assert service.run("Wait").outcome == "Success"


def test_a_child_that_job_code_forks_does_not_disturb_a_postgres_transaction(local, postgres):
    job = local(jobs=FILES, db=postgres.with_items(3)).run("Hostile", records=[None, "fork", None])
    assert (job.outcome, postgres.names()) == ("Success", {"item!": 3})


def test_state_that_grows_past_its_limit_fails_the_request_that_grew_it(local):
    service = local(jobs=FILES)
    job = service.run("Hoarder", records=[1, 17 * 2**20, 1])
    assert (job.succeeded, "limit is 16 MB" in job.extended_status) == (2, True)


def test_many_poisonous_records_in_a_row_fail_the_job(local, sqlite):
    job = local(jobs=FILES, db=sqlite.with_items(1)).run("Hostile", records=["os._exit"] * 40, batch_size=1)
    assert (job.status, job.stop_reason, job.failed, job.pending) == ("Failed", "Poisoned", 10, 30)


def test_the_children_of_a_worker_die_with_it(process, gate):
    service = process(jobs=FILES)
    service.client.submit("Parent", {"gate": gate.port}, records=[1])
    child = gate.next()
    service.stop(signal.SIGKILL)
    child.wait_for_death()


def test_a_worker_frozen_past_its_time_out_is_replaced_and_leaves_nothing(local, db, gate):
    service = local(db=db.with_items(4), attempt_timeout_s=2)
    id = service.client.submit("Append", {"gate": gate.port, "at": ["written 1"]}).id
    frozen = gate.next()
    os.kill(frozen.pid, signal.SIGSTOP)
    gate.open()
    assert (service.client.wait(id).outcome, db.names()) == ("Success", {"item!": 4})
    with pytest.raises(ProcessLookupError):
        os.kill(frozen.pid, signal.SIGCONT)


def test_more_hung_callouts_than_slots_time_out_and_other_work_goes_on(local, web, gate):
    web.answer = lambda call: hold(gate.port) or (200, "late")
    service = local(slots=2, attempt_timeout_s=2)
    hung = service.client.submit("Call", {"url": web.url}, records=range(3), threads=3).id
    gate.take(2)
    assert service.run("Wait").outcome == "Success"
    assert service.client.wait(hung).failed == 3
    assert [error.error_type for error in service.client.errors(hung)] == ["Timeout"]


def test_the_time_that_job_code_takes_to_load_is_not_charged_to_a_record(local, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import os, time, batchwright\n"
        "time.sleep(1.5)\n"
        "class Slow(batchwright.RequestJob):\n"
        "    def process(self, ctx, request):\n"
        "        request.input or os._exit(1)\n"
    )
    service = local(jobs=[str(tmp_path / "slow.py")], attempt_timeout_s=1)
    job = service.run("Slow", records=[0, 1], batch_size=1)
    assert (job.succeeded, [error.error_type for error in service.client.errors(job.id)]) == (1, ["WorkerCrashed"])
