import gzip
import io
import tarfile
from hashlib import sha256

import pytest

from batchwright import AsyncClient, Refusal, bounds
from batchwright.app.unpacking import extract_files
from batchwright.app.upload import Upload
from batchwright.protocol.formats import Format, ReadOptions
from batchwright.protocol.sniffing import format_of_content
from tests.support.services import TOKEN


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "exports").mkdir()
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"id,city\n2,Bergen\n"))
    (folder / "a.jsonl").write_text('{"id": "1", "city": "Oslo"}\n')
    (folder / "~$a.xlsx").write_text("locked")
    (folder / ".hidden.csv").write_text("id\n9\n")
    return folder


def inputs(client, job):
    return [request.input for request in client.requests(job.id)]


def test_a_folder_is_read_in_the_order_of_names_and_a_list_in_its_own(client, folder):
    job = client.submit("Echo", file=folder, start=False, idempotency_key="once")
    assert client.submit("Echo", file=folder, start=False, idempotency_key="once").id == job.id
    assert [record["id"] for record in inputs(client, job)] == ["1", "2"]
    job = client.submit("Echo", file=[folder / "b.csv.gz", folder / "a.jsonl"], start=False)
    client.add_requests(job.id, folder)
    assert [record["id"] for record in inputs(client, job)] == ["2", "1", "1", "2"]


@pytest.mark.anyio
async def test_the_async_client_sends_a_folder(service, folder):
    async with AsyncClient(service.url, TOKEN) as awaiting:
        assert (await awaiting.submit("Echo", file=folder, start=False)).requests == 2


def test_a_body_may_be_gzip(service, client):
    id = client.submit("Echo", start=False).id
    body = gzip.compress(b'{"id": 1}\n{"id": 2}\n')
    for headers, status in [
        ({"Content-Type": "application/jsonl", "Content-Encoding": "gzip"}, 200),
        ({"Content-Type": "application/gzip"}, 200),
        ({"Content-Type": "application/jsonl", "Content-Encoding": "br"}, 415),
    ]:
        answer = service.http.post(f"/v1/jobs/{id}/requests", content=body, headers=headers)
        assert answer.status_code == status
    assert [request.input["id"] for request in client.requests(id)] == [1, 2, 1, 2]


def test_one_bad_file_leaves_no_job(client, folder, monkeypatch):
    monkeypatch.setattr(bounds, "WHOLE_FILE_BYTES", 1_000)
    for name, content, message in [
        ("notes.pdf", b"%PDF", "notes.pdf"),
        ("c.jsonl", b"{", "c.jsonl"),
        ("c.csv.gz", gzip.compress(b"id\n1\n2\n")[:-5], "c.csv.gz .* cut short"),
        ("c.json.gz", gzip.compress(b" " * 2_000), "c.json.gz unpacks to more than"),
    ]:
        (folder / name).write_bytes(content)
        with pytest.raises(Refusal, match=message):
            client.submit("Echo", file=folder)
        (folder / name).unlink()
    with pytest.raises(Refusal, match="given twice"):
        client.submit("Echo", file=[folder, folder / "a.jsonl"])
    assert list(client.jobs()) == []


def test_an_archive_that_ends_between_two_files_is_refused(folder, tmp_path):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(folder / "a.jsonl", "a.jsonl")
        archive.add(folder / "a.jsonl", "b.jsonl")
    (tmp_path / "cut.tar").write_bytes(packed.getvalue()[: 2 * tarfile.BLOCKSIZE])
    with pytest.raises(Refusal, match="cut short"):
        extract_files(tmp_path / "cut.tar", tmp_path)


def test_the_options_for_reading_reach_the_service(client, tmp_path):
    (path := tmp_path / "rows.csv").write_text("a:b\nc:d\ne:f\n")
    job = client.submit("Echo", file=path, start=False, delimiter=":", header_row=2)
    client.add_requests(job.id, path, delimiter=":", columns=["x", "y, z"])
    assert inputs(client, job)[:2] == [{"c": "e", "d": "f"}, {"x": "a", "y, z": "b"}]


def test_each_reading_has_its_own_digest_and_stored_ones_stay_valid(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id\n1\n")
    readings = [{"sheet": "May", "encoding": "cp1250"}, {}, {"header_row": 1}, {"columns": "a"}, {"delimiter": "tab"}]
    digests = [Upload.of(path, ReadOptions.of(**reading)).digest() for reading in readings]
    assert digests[0] == sha256(b"id\n1\n").digest() + b"May"
    assert len(set(digests)) == len(readings)


@pytest.mark.parametrize(
    ("content", "format"),
    [
        (b"[Id],[Name]\n1,a\n", Format.CSV),
        (b"PAR1,PAR2\n1,2\n", Format.CSV),
        (b'[\n {"id": 1}\n]', Format.JSON),
        ('{"rows": [{"id": 1}]}'.encode("utf-16"), Format.JSON),
        (b'{"id": 1}\n', Format.JSONL),
        (gzip.compress(b"[1]\n[2]\n"), Format.JSONL),
        (b"PAR1\x15\x04", Format.PARQUET),
        (b"PK\x03\x04", Format.XLSX),
    ],
    ids=range(8),
)
def test_the_first_bytes_tell_the_format(tmp_path, content, format):
    (tmp_path / "stdin").write_bytes(content)
    assert format_of_content(tmp_path / "stdin") is format
