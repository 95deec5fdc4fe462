import socket
from contextlib import ExitStack

import pytest

from batchwright import Refusal
from tests.support.services import TOKEN


def send_head(service, path, more=""):
    connection = socket.create_connection(("127.0.0.1", service.port))
    connection.sendall(f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n{more}\r\n".encode())
    return connection


def test_a_body_that_is_too_large_is_refused_before_it_is_sent(service, client):
    id = client.submit("Echo", start=False).id
    for path, size in [("/v1/jobs", 2**24 + 1), (f"/v1/jobs/{id}/requests", 2**32 + 1)]:
        with send_head(service, path, f"Content-Type: text/csv\r\nContent-Length: {size}\r\n") as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert service.http.post("/v1/jobs", content=(b" " * 2**20 for _ in range(17))).json()["code"] == "too_large"


def test_headers_without_end_are_cut_off(service):
    with socket.create_connection(("127.0.0.1", service.port)) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
        for _ in range(64):
            connection.sendall(b"x" * 2**20)


def test_an_upload_under_way_stalls_nobody_and_one_cut_short_adds_nothing(service, client):
    id = client.submit("Echo", start=False).id
    with send_head(
        service, f"/v1/jobs/{id}/requests", "Content-Type: text/csv\r\nContent-Length: 99999999\r\n"
    ) as connection:
        connection.sendall(b"do\n" + b"ok\n" * 10**6)
        assert service.run("Wait").outcome == "Success"
    assert client.add_requests(id, ["ok"]).requests == 1


@pytest.mark.parametrize(
    ("fields", "limit"),
    [({"records": ["x" * 5 * 2**20]}, "4 MB"), ({"records": [1], "params": {"gate": "x" * 2**20}}, "1 MB")],
)
def test_a_record_or_parameters_that_are_too_large(client, fields, limit):
    with pytest.raises(Refusal, match=limit):
        client.submit("Echo", **fields)


def test_unfinished_jobs_and_open_streams(service, client, monkeypatch):
    monkeypatch.setattr("batchwright.bounds.UNFINISHED_JOBS", 2)
    monkeypatch.setattr("batchwright.bounds.OPEN_STREAMS", 2)
    codes = [service.http.post("/v1/jobs", json={"job": "Wait", "start": False}).status_code for _ in range(3)]
    with ExitStack() as streams:
        codes += [streams.enter_context(service.http.stream("GET", "/v1/events/stream")).status_code for _ in range(3)]
    assert codes == [201, 201, 429, 200, 200, 429]


def test_an_upload_that_is_refused_halfway_leaves_nothing_for_the_next(local):
    client = local(max_records=30_000).client
    id = client.submit("Echo", records=["first"] * 5_000, start=False).id
    with pytest.raises(Refusal, match="at most 30,000"):
        client.add_requests(id, ["refused"] * 28_000)
    assert (client.add_requests(id, ["last"]).requests, client.request(id, 5_001).input) == (5_001, "last")
