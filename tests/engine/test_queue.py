import pytest

from batchwright import Refusal


def test_five_run_a_hundred_hold_and_the_next_is_refused(service, client, gate):
    ids = [client.submit("Wait", {"gate": gate.port}).id for _ in range(105)]
    held = gate.take(5)
    assert sorted(each.label for each in held) == ids[:5]
    assert [job.id for job in client.queue()] == ids[5:]
    with pytest.raises(Refusal) as refused:
        client.submit("Wait")
    assert (refused.value.status, refused.value.code, len(list(client.jobs()))) == (429, "flex_queue_full", 105)

    client.move(ids[70], to="front")
    held[0].release()
    assert gate.next().label == ids[70]
    gate.open()
    assert {client.wait(id).outcome for id in ids} == {"Success"}


def test_every_way_to_move(local, gate):
    client = local(slots=1).client
    running, a, b, c = (client.submit("Wait", {"gate": gate.port}).id for _ in range(4))
    for id, where, order in [
        (a, {"to": "end"}, [b, c, a]),
        (a, {"before": c}, [b, a, c]),
        (b, {"after": c}, [a, c, b]),
    ]:
        client.move(id, **where)
        assert [job.id for job in client.queue()] == order
    for id, where, status in [
        (running, {"to": "end"}, 409),
        (a, {"before": running}, 409),
        (a, {}, 422),
        (a, {"after": a}, 422),
    ]:
        with pytest.raises(Refusal) as refused:
            client.move(id, **where)
        assert refused.value.status == status
    gate.open()


def test_one_job_prepares_at_a_time(local, sqlite, gate):
    client = local(db=sqlite.with_items(1)).client
    first, second = (client.submit("Append", {"gate": gate.port, "at": ["start"]}).id for _ in range(2))
    gate.next()
    assert [client.job(id).status for id in (first, second)] == ["Preparing", "Queued"]
    gate.open()
    assert client.wait(second).outcome == "Success"


def test_a_job_of_many_threads_shares_the_slots(service, client, gate):
    wide = client.submit("Wait", {"gate": gate.port}, records=range(200), threads=20, batch_size=1).id
    held = gate.take(5)
    narrow = client.submit("Wait", records=range(10), batch_size=1).id
    assert client.job(wide).running == 5
    held[0].release()
    assert client.wait(narrow).succeeded == 10
    assert client.job(wide).succeeded == 1
    gate.open()
    client.wait(wide)
    running, most = 0, 0
    for event in client.events():
        running += {"attempt.started": 1, "attempt.requests_ended": -1, "attempt.step_ended": -1}.get(event.type, 0)
        most = max(most, running)
    assert most == 5


def test_eight_threads_use_eight_slots(local, gate):
    client = local(slots=8).client
    id = client.submit("Wait", {"gate": gate.port}, records=range(8), threads=8).id
    assert len({held.pid for held in gate.take(8)}) == 8
    gate.open()
    assert client.wait(id).succeeded == 8


def test_threads_can_be_added_while_a_job_runs(client, gate):
    id = client.submit("Wait", {"gate": gate.port}, records=range(31), batch_size=1).id
    gate.next()
    client.change(id, threads=3)
    gate.take(2)
    assert [(thread.first, thread.last) for thread in client.threads(id)] == [(1, 11), (12, 21), (22, 31)]
    gate.open()
    assert (client.wait(id).succeeded, client.job(id).job_items_processed) == (31, 31)


def test_jobs_with_one_lock_are_never_active_together_and_hold_nobody_up(service, client, gate):
    first, second = (client.submit("Wait", {"gate": gate.port}, lock="accounts").id for _ in range(2))
    held = gate.next()
    assert service.run("Wait").outcome == "Success"
    assert (held.label, client.job(second).status) == (first, "Holding")
    gate.open()
    assert client.wait(second).started_at >= client.job(first).ended_at


def test_a_follower_waits_until_its_predecessor_succeeds(service, client):
    predecessor = service.run("Echo", records=["fail once", "ok"], batch_size=1)
    follower = client.submit("Wait", after=predecessor.id)
    assert (predecessor.status, predecessor.outcome, follower.status) == ("Completed", "Errors", "Scheduled")
    assert "Errors" in follower.waiting_for.detail
    client.retry(predecessor.id)
    assert client.wait(follower.id).outcome == "Success"


def test_a_chained_job_waits_for_a_place_and_is_not_dropped(local, sqlite, gate):
    service = local(db=sqlite.with_items(2), slots=1, flex_queue=1)
    client = service.client
    parent = client.submit("Chain", {"gate": gate.port, "at": ["finish"]}).id
    held = gate.next()
    client.submit("Wait", {"gate": gate.port})
    held.release()
    client.wait(parent)
    gate.open()
    note, child = (client.wait(job.id) for job in client.jobs(parent=parent))
    assert [moment.status for moment in child.timeline][:2] == ["Scheduled", "Holding"]
    assert (note.outcome, sqlite.names(), sqlite.column("SELECT text FROM note")) == (
        "Success",
        {"item!?": 2},
        [parent],
    )


def test_new_jobs_do_not_starve_one_that_is_running(local, sqlite, gate):
    client = local(db=sqlite, slots=1).client
    batch = client.submit("Wait", {"gate": gate.port}, records=[1, 2], batch_size=1).id
    held = gate.next()
    notes = [client.submit("Note").id for _ in range(5)]
    held.release()
    gate.next()
    assert (client.job(batch).succeeded, client.job(notes[-1]).status) == (1, "Holding")
    gate.open()
