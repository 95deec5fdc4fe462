"""What it costs to read the ledger: to replay and verify it, and to stream a job to many clients."""

import selectors
import socket
import threading
import time
from contextlib import ExitStack

from benchmarks.measuring import compare, rate, service, spread, timed
from benchmarks.queues import COUNT, empty
from tests.support.services import TOKEN, verified


def audit():
    seconds = {"run": [], "replay": [], "verify": []}

    def run():
        with service() as running:
            ran = COUNT / rate(running, "Empty", {"count": COUNT})
            job = next(running.client.jobs())
            seconds["replay"].append(timed(running.client.request, job.id, COUNT, as_of=job.position))
            seconds["verify"].append(timed(verified, running.folder))
        return ran

    sides = {"run": run, "replay, with every request's status": seconds["replay"].pop, "verify": seconds["verify"].pop}
    compare(f"A job of {COUNT:,} empty requests", sides, unit="s")


def streams():
    views_a_second = []

    def watched():
        with service() as running, ExitStack() as stack:
            id = running.client.submit("Empty", {"count": COUNT}, start=False).id
            readable, received = stack.enter_context(selectors.DefaultSelector()), []
            for _ in range(200):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", running.port)))
                client.sendall(
                    f"GET /v1/jobs/{id}/stream HTTP/1.1\r\n"
                    f"Authorization: Bearer {TOKEN}\r\nConnection: close\r\n\r\n".encode()
                )
                assert client.recv(2**16).startswith(b"HTTP/1.1 200")
                received.append(bytearray())
                readable.register(client, selectors.EVENT_READ, received[-1])
            (reader := threading.Thread(target=_drain, args=(readable,))).start()
            seconds = timed(lambda: running.client.wait(running.client.start(id).id))
            reader.join()
        assert all(b'"outcome":"Success"' in data for data in received)
        views_a_second.append(min(data.count(b"event: job") for data in received) / seconds)
        return COUNT / seconds

    compare(f"{COUNT:,} empty requests", {"with 200 SSE clients": watched, "with none": empty})
    print(f"  each client got at least {spread(views_a_second)} views a second")


def _drain(readable):
    while readable.get_map():
        for key, _ in readable.select():
            key.data.extend(data := key.fileobj.recv(2**16))
            if not data:
                readable.unregister(key.fileobj)
        time.sleep(0.02)  # the clients would be on other machines, and should not take this one's cores
