"""A client that openapi-python-client generates from the running service's contract."""

import importlib
import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest

from batchwright.api.app import API
from tests.support.services import JOBS, TOKEN, Local

CAREFUL = """
from batchwright import Options, RequestJob

class Careful(RequestJob):
    options = Options(threads=3, max_attempts=4, dry_run=True)

    def process(self, ctx, request):
        pass
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    (folder / "careful.py").write_text(CAREFUL)
    service = Local(folder / ".batchwright", jobs=[JOBS, str(folder / "careful.py")])
    yield service
    service.close()


@pytest.fixture(scope="module")
def api(service, tmp_path_factory):
    """The generated package: its models, and a function for each route that calls the service."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "config.json").write_text('{"post_hooks": []}')  # The hooks only format the code.
    command = [Path(sys.executable).with_name("openapi-python-client"), "generate", "--fail-on-warning", "--meta=none"]
    command += [f"--url={service.url}/openapi.json", "--config=config.json", "--output-path=generated"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        package = importlib.import_module("generated")
    with package.AuthenticatedClient(service.url, TOKEN, raise_on_unexpected_status=True) as client:
        yield SimpleNamespace(
            models=importlib.import_module("generated.models"),
            File=importlib.import_module("generated.types").File,
            **{route.handler.__name__: _operation(route.handler, client) for route in API},
        )


def _operation(handler, client):
    """Return a function that calls a route, and gives the parsed answer or else its bytes."""
    module = importlib.import_module(f"generated.api.{handler.__module__.rpartition('.')[2]}.{handler.__name__}")

    def call(*args, **arguments):
        answer = module.sync_detailed(*args, client=client, **arguments)
        return answer.content if answer.parsed is None else answer.parsed

    return call


def submit(api, job, *inputs, **fields):
    requests = [api.models.NewRequest(each) for each in inputs]
    return api.submit_job(body=api.models.Submission(job, requests=requests, **fields))


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def test_it_submits_a_job_and_lists_its_requests_in_pages(api):
    job = api.get_job(submit(api, "Echo", "ok", "fail", "skip", time_limit=None).id, wait=60)
    assert (job.status, job.succeeded, job.failed, job.skipped) == ("Completed", 1, 1, 1)
    assert api.list_jobs(job="Echo").items[0].id == job.id

    first = api.list_requests(job.id, limit=2)
    second = api.list_requests(job.id, limit=2, after=first.next_)
    assert [request.status for request in first.items + second.items] == ["Succeeded", "Failed", "Skipped"]
    assert second.next_ is None
    assert [each.input_ for each in api.list_requests(job.id, status=api.models.RequestStatus.FAILED).items] == ["fail"]
    assert api.get_report(job.id).code[0].numbers == [[1, 3]]


@pytest.mark.parametrize(
    "content",
    [b"do,n\nok,1\nskip,2\n", b'{"do": "ok"}\n{"do": "skip"}\n', workbook(["do"], ["ok"], ["skip"])],
    ids=["csv", "jsonl", "xlsx"],
)
def test_it_uploads_a_file(api, content):
    whole = api.submit_file(body=api.File(io.BytesIO(content)), submission=json.dumps({"job": "Echo"}))
    assert isinstance(whole, api.models.JobView), whole
    in_parts = api.submit_job(body=api.models.Submission("Echo", start=False))
    api.add_requests(in_parts.id, body=api.File(io.BytesIO(content)))
    api.start_job(in_parts.id)
    for job in (whole, in_parts):
        assert api.get_job(job.id, wait=60).status == "Completed"
        assert [request.input_["do"] for request in api.list_requests(job.id).items] == ["ok", "skip"]


def test_it_downloads_a_workbook_as_bytes(api):
    job = api.get_job(submit(api, "Echo", {"do": "ok"}).id, wait=60)
    content = api.download_results(job.id, format_=api.models.DownloadResultsFormat.XLSX)
    assert [row[0] for row in openpyxl.load_workbook(io.BytesIO(content)).active.values] == ["do", "ok"]


def test_the_options_that_it_leaves_out_come_from_the_class(api):
    options = submit(api, "Careful", 1, max_attempts=2).options
    assert (options.threads, options.max_attempts, options.dry_run) == (3, 2, True)


def test_it_reads_a_refusal(api):
    problem = submit(api, "Ehco")
    assert isinstance(problem, api.models.Problem)
    assert "Echo" in problem.detail
