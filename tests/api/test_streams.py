import json
import random
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from batchwright import Client
from tests.support.programs import find_program, free_port
from tests.support.services import TOKEN


def test_the_job_stream_has_every_status_and_closes_after_the_end(service, client):
    id = client.submit("Typed", {"count": 500}, start=False).id
    with service.http.sse(f"/v1/jobs/{id}/stream") as source:
        stream = iter(source)
        first = next(stream)
        client.start(id)
        events = [first, *stream]
    statuses = dict.fromkeys(event.json()["status"] for event in events)
    assert list(statuses) == ["New", "Holding", "Queued", "Preparing", "Processing", "Completed"]
    assert {event.event for event in events} == {"job"}
    assert service.http.get(f"/v1/jobs/{id}/stream", headers={"Last-Event-ID": events[-1].id}).status_code == 204


def test_an_idle_stream_is_kept_alive(service, monkeypatch):
    monkeypatch.setattr("batchwright.api.streams._KEEP_ALIVE_S", 0.01)
    with service.http.stream("GET", "/v1/events/stream?after=1") as reply:
        assert any(line.startswith(": ping") for line in islice(reply.iter_lines(), 5))


def test_a_client_that_reconnects_at_random_across_a_restart_receives_exactly_the_ledger(process):
    service, chance, received = process(), random.Random(4), []
    id = service.client.submit("Typed", {"count": 30}, batch_size=1).id
    restarts = [service.crash_and_restart]
    while not received or received[-1]["data"].get("status") != "Completed":
        headers = {"Last-Event-ID": str(received[-1]["position"])} if received else {}
        with service.http.sse("/v1/events/stream", headers=headers) as source:
            for event in islice((event for event in source if event.data), chance.randint(1, 9)):
                received.append(json.loads(event.data))
                assert int(event.id) == len(received)
                if received[-1]["data"].get("status") == "Completed":
                    break
        if restarts:
            restarts.pop()()
    assert received == service.http.get("/v1/events?limit=1000").json()["items"][: len(received)]
    assert service.client.job(id).succeeded == 30


def test_the_client_follows_through_a_restart(service, client):
    events = client.follow()
    assert next(events).type == "service.started"
    service.restart()
    assert (next(events).position, next(client.follow(after=1)).position) == (2, 2)
    events.close()


@contextmanager
def nginx(upstream):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        server = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}"
        http = f"http {{ access_log off; gzip on; gzip_types *; gzip_proxied any; {paths} {server} }}"
        (config := Path(folder, "nginx.conf")).write_text(f"daemon off; pid {folder}/pid; events {{}} {http}")
        with subprocess.Popen([find_program("nginx"), "-c", config, "-e", "stderr"]) as proxy:
            try:
                yield f"http://127.0.0.1:{port}"
            finally:
                proxy.terminate()


def test_events_pass_through_nginx_at_once_and_clients_do_not_delay_a_stop(process):
    service = process()
    with nginx(service.url) as url, Client(url, TOKEN) as proxied, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", service.port))
        stalled.sendall(f"GET /v1/events/stream HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        events = proxied.follow()
        assert next(events).type == "service.started"  # A buffering proxy would hold this back for ever.
        id = service.client.submit("Wait", start=False).id
        assert next(events).job == id
        events.close()
        assert service.run("Echo", records=["x" * 1_900] * 5_000).succeeded == 5_000  # A socket holds far less.
        with service.http.sse(f"/v1/jobs/{id}/stream"):
            assert service.stop() == 0
    assert not [line for line in service.log if '"error"' in line]
