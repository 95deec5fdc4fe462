"""Causes, clones, and jobs that have not begun."""

from datetime import timedelta

import pytest

from batchwright.refusal import Gone, Invalid, NotFound, WrongStatus
from tests.support import steered
from tests.support.services import JOBS

TOMORROW = "2026-06-02T12:00:00Z"


@pytest.fixture
def service(local, sqlite):
    return local(jobs=[JOBS, steered.__file__], db=sqlite.with_items(3), at="2026-06-01T12:00Z")


def numbers(client, id, **filters):
    return [request.number for request in client.requests(id, **filters)]


def test_two_causes_of_one_type_are_listed_and_retried_apart(service, client):
    records = [{"n": n, "why": "no country" if n % 3 else "too old"} for n in range(1, 10)]
    id = service.run("Sort", records=records).id
    common, rare = client.errors(id)
    assert (common.error_type, numbers(client, id, cause=rare.id)) == (rare.error_type, [3, 6, 9])
    assert service.http.get(f"/v1/jobs/{id}/errors?limit=1&after=1").json()["items"][0]["id"] == rare.id
    assert client.wait(client.retry(id, cause=rare.id).id).succeeded == 3
    assert (numbers(client, id, cause=rare.id), client.errors(id)) == ([], [common])
    with pytest.raises(Invalid, match="cause"):
        client.retry(id, cause=rare.id)
    with pytest.raises(NotFound, match="no cause"):
        numbers(client, id, cause="x")


def test_an_errors_example_is_a_request_that_is_failed_now(service, client):
    records = [{"n": n, "why": f"row {n} is bad" if n in (1, 1_500) else ""} for n in range(1, 1_501)]
    id = service.run("Sort", records=records).id
    client.wait(client.retry(id, requests=[1]).id)
    assert [(each.example, each.message) for each in client.errors(id)] == [(1_500, "row 1500 is bad")]


def test_search_finds_an_error_type_and_a_number(service, client):
    id = service.run("Echo", records=["ok"] * 1_000 + ["missing"]).id
    assert [numbers(client, id, search=text) for text in ("keyerror", "#1,000", "# 7")] == [[1_001], [1_000], [7]]


def test_a_waiting_job_can_be_moved_changed_and_started_now(service, client, sqlite):
    id = client.submit("Bump", records=[{"id": 1}], scheduled_at=TOMORROW, dry_run=True).id
    assert client.change(id, scheduled_at="2026-06-03T12:00:00Z", batch_size=7).waiting_for.until.day == 3
    service.set_clock(TOMORROW)
    assert client.change(id, dry_run=False, undoable=True, max_attempts=2).status == "Scheduled"
    job = client.wait(client.start(id).id)
    assert (job.options.batch_size, job.scheduled_at, sqlite.value("SELECT sum(done) FROM item")) == (7, None, 1)
    with pytest.raises(Invalid, match="has begun, so max_attempts"):
        client.change(id, max_attempts=3)


def test_a_date_that_is_moved_earlier_is_kept(service, client):
    id = client.submit("Wait", scheduled_at=TOMORROW).id
    client.change(id, scheduled_at="2026-06-01T13:00:00Z")
    service.set_clock(timedelta(hours=1))
    assert client.wait(id).outcome == "Success"


def test_a_change_before_the_start_is_checked_as_a_submission_is(client):
    first = client.submit("Bump", {"by": 500}, records=[{"id": 1}], scheduled_at=TOMORROW, dry_run=True).id
    second = client.submit("Wait", after="1", dry_run=True).id
    for id, changes, words in [
        (first, {"dry_run": False}, "too much"),
        (first, {"after": second}, "waiting for itself"),
        (second, {"after": "99"}, "no such job"),
        (second, {"dry_run": False}, "is a dry run"),
    ]:
        with pytest.raises(Invalid, match=words):
            client.change(id, **changes)
    client.change(first, dry_run=False, undoable=True)
    with pytest.raises(Invalid, match="too much"):
        client.change(first, undoable=False)
    with pytest.raises(WrongStatus, match="other than a date"):
        client.start(second)
    assert client.wait(client.change(second, after=None).id).outcome == "Success"


def test_a_dry_run_is_cloned_for_real_with_all_of_its_file(service, client, sqlite, tmp_path):
    (tmp_path / "in.csv").write_text("id;on\n1;31.01.2026\n2;\n3;never\n")
    preview = client.preview("Bump", tmp_path / "in.csv")
    assert [(each.row, each.input) for each in preview.records[:1]] == [(2, {"id": 1, "on": "2026-01-31"})]
    assert (preview.count, [bool(each.error) for each in preview.records]) == (3, [False, False, True])
    tried = service.run("Bump", {"by": 5}, file=tmp_path / "in.csv", dry_run=True, sample=1, batch_size=2)
    real = client.wait(client.clone(tried.id, undoable=True, idempotency_key="once").id)
    assert client.clone(tried.id, undoable=True, idempotency_key="once").id == real.id
    assert (real.failed, real.options.batch_size, sqlite.column("SELECT done FROM item")) == (1, 2, [5, 5, 0])
    assert list(client.correct(real.id, 3, {"on": "01.02.2026", "id": "3"}).input) == ["id", "on"]
    assert client.wait(client.clone(real.id, dry_run=True).id).dry_run.rows == {"item": {"updated": 3}}
    assert (client.job(tried.id).cloned_as, client.job(real.id).cloned_as) == (real.id, None)
    client.prune(jobs=[tried.id], only_payloads=True)
    with pytest.raises(Gone):
        client.clone(tried.id)


def test_neither_a_clone_nor_a_changed_schedule_moves_to_another_database(service, client, tmp_path):
    client.create_schedule("daily", "@daily", {"job": "Append"})
    with pytest.raises(WrongStatus, match="is New"):
        client.clone(client.submit("Append", start=False).id)
    id = service.run("Append", dry_run=True).id
    assert client.wait(client.clone(id).id).succeeded == 3
    (tmp_path / "other.sqlite").touch()
    service.restart(databases={"default": str(tmp_path / "other.sqlite")})
    with pytest.raises(WrongStatus, match="which is now"):
        client.clone(id)
    with pytest.raises(WrongStatus, match="which is now"):
        client.change_schedule("daily", options={"threads": 2})


def test_a_chained_job_cannot_wait_for_one_that_does_not_exist(service, client):
    assert "no such job" in service.run("Chains", {"comes_after": "JOB-000999"}).extended_status
    assert service.run("Chains", {"comes_after": "me"}, dry_run=True).outcome == "Success"
    [child] = client.jobs(parent=service.run("Chains", {"comes_after": "me"}).id)
    assert client.wait(child.id).outcome == "Success"


def test_a_pause_counts_neither_in_the_time_nor_in_the_rate(service, client, gate):
    id = client.submit("Bump", {"gate": gate.port}, records=[{"id": 1}, {"id": 2}], pause_after=1).id
    for seconds in (3, 1):
        held = gate.next()
        service.set_clock(timedelta(seconds=seconds))
        held.release()
        if (job := client.wait(id, or_paused=True)).status == "Paused":
            service.set_clock(timedelta(hours=5))
            client.resume(id)
    assert (job.active_s, job.rate) == (4, 0.5)


def test_a_parameter_that_cannot_be_stored_is_refused_by_name(client):
    with pytest.raises(Invalid, match="count has an integer beyond"):
        client.submit("Typed", {"count": 10**30})
