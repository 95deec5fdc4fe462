from contextlib import closing

from tests.support.gate import hold


def test_threads_a_slow_callout_and_another_program_share_one_sqlite_file(local, sqlite, web, gate):
    web.answer = lambda call: (hold(gate.port) if call.query["n"] == "1" else None) or (200, "ok")
    service = local(db=sqlite.with_items(400))
    client = service.client
    id = client.submit("Call", {"url": web.url, "write": True}, records=range(400), threads=4, batch_size=20).id
    gate.next()
    with closing(sqlite.connect()) as other:
        # The job's writers must wait for this lock, and the callout must not hold it up.
        other.execute("BEGIN IMMEDIATE")
        other.execute("UPDATE item SET done = 1")
        assert client.pause(id).stopping
        other.execute("COMMIT")
        gate.open()
        service.until(id, "Paused")
        client.resume(id)
        while not client.job(id).ended_at:
            other.execute("UPDATE item SET done = done + 1 WHERE id = 1")
    assert (client.job(id).outcome, sqlite.names()) == ("Success", {"item!": 400})
