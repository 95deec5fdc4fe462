"""The routes of the HTTP API that are about jobs, defined once for both clients."""

import io
import math
import os
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Literal
from urllib.parse import quote

import msgspec

from batchwright.authoring.jobs import Job
from batchwright.client.calls import AsOf, Call, Events, Pages, Plan, call
from batchwright.client.methods import returns, yields
from batchwright.client.transport import encode_json
from batchwright.client.uploads import FileBody
from batchwright.protocol.files import Paths
from batchwright.protocol.formats import ReadOptions
from batchwright.protocol.params import params_to_submit
from batchwright.protocol.preview import Preview
from batchwright.protocol.records import records_of
from batchwright.protocol.results import ResultFormat
from batchwright.refusal import Invalid
from batchwright_events.statuses import ENDED, Status
from batchwright_events.types import Change
from batchwright_projections.views.attempts import EndedAttempt
from batchwright_projections.views.changes import RowChange
from batchwright_projections.views.history import HistoryLine
from batchwright_projections.views.report import JobReport
from batchwright_projections.views.types import (
    ErrorView,
    JobView,
    RequestEvent,
    RequestView,
    ThreadView,
)

File = str | os.PathLike[str]

_LONG_POLL_S = 30


class JobRoutes:
    """Each method describes its calls to the service, and its decorator sends them through the client's transport."""

    @returns
    def submit(
        self,
        /,
        job: str | Job | type[Job],
        params: Mapping[str, Any] | None = None,
        *,
        records: Iterable[Any] | None = None,
        file: Paths | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        header_row: int | None = None,
        columns: str | Sequence[str] | None = None,
        delimiter: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Plan[JobView]:
        """Submit a job: an instance, whose fields are its parameters, or a class or its name, with `params`.

        `fields` are any other fields of a submission, such as options. `records` is shorthand for `requests` that have
        only an input, and may be a data frame. `file` uploads the records from a file, a folder, or a list of them.
        """
        if isinstance(job, Job):
            if params:
                raise Invalid("A job instance has its parameters in its fields. Set them there, and give no `params`.")
            params = params_to_submit(job)
            job = type(job)
        submission = {"job": job.__name__ if isinstance(job, type) else job, "params": dict(params or {}), **fields}
        if records is not None:
            submission["requests"] = _requests_of(records)
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        if file is None:
            return call(JobView, "POST", "/v1/jobs", submission, headers=headers)
        query = ReadOptions.of(sheet, encoding, header_row, columns, delimiter).as_query()
        query["submission"] = encode_json(submission).decode()
        return call(JobView, "POST", "/v1/uploads", FileBody(file), params=query, headers=headers, timeout_s=None)

    @returns
    def preview(self, /, job: str | type[Job], file: Paths, **file_options: Any) -> Plan[Preview]:
        """Return a file's first records as the job class would get them. `file_options` are those of `submit`."""
        query = ReadOptions.of(**file_options).as_query() | {"job": job if isinstance(job, str) else job.__name__}
        return call(Preview, "POST", "/v1/uploads/preview", FileBody(file), params=query, timeout_s=None)

    @returns
    def clone(self, /, id: str, *, idempotency_key: str | None = None, **options: Any) -> Plan[JobView]:
        """Submit a job with the same class, parameters and input. The clone of a dry run is real."""
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        return call(JobView, "POST", _path(id, "clone"), options, headers=headers, timeout_s=None)

    @returns
    def add_requests(self, /, id: str, records: File | Iterable[Any], **file_options: Any) -> Plan[JobView]:
        """Add records, a data frame, a file or a folder to a New job. `file_options` are those of `submit`."""
        body = FileBody(records) if isinstance(records, str | os.PathLike) else _requests_of(records)
        query = ReadOptions.of(**file_options).as_query()
        return call(JobView, "POST", _path(id, "requests"), body, params=query, timeout_s=None)

    @returns
    def job(self, id: str, *, as_of: AsOf = None) -> Plan[JobView]:
        return call(JobView, "GET", _path(id), params={"as_of": as_of})

    @yields
    def jobs(self, /, **filters: Any) -> Pages[JobView]:
        """Yield jobs, the newest first. The filters are `status`, `outcome`, `job`, `created_by` and `parent`."""
        return Pages(JobView, "/v1/jobs", **filters)

    @returns
    def wait(self, id: str, timeout_s: float = math.inf, *, or_paused: bool = False) -> Plan[JobView]:
        """Return the job once it has ended or, with `or_paused`, is Paused. Raise TimeoutError after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while True:
            seconds = round(min(max(deadline - time.monotonic(), 0), _LONG_POLL_S), 3)
            params = {"wait": seconds, "or_paused": or_paused or None}
            job = yield from call(JobView, "GET", _path(id), params=params, timeout_s=seconds)
            if job.status in ENDED or (or_paused and job.status is Status.PAUSED):
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{id} is still {job.status} after {timeout_s:g} seconds.")

    @yields
    def watch(self, id: str) -> Events[JobView]:
        """Yield the job now and as it changes, until it has ended. This survives a restart of the service."""
        return Events(JobView, _path(id, "stream"), until=lambda job: job.status in ENDED)

    @returns
    def start(self, id: str) -> Plan[JobView]:
        return call(JobView, "POST", _path(id, "start"))

    @returns
    def abort(self, id: str) -> Plan[JobView]:
        return call(JobView, "POST", _path(id, "abort"))

    @returns
    def pause(self, id: str) -> Plan[JobView]:
        return call(JobView, "POST", _path(id, "pause"))

    @returns
    def resume(self, /, id: str, **options: Any) -> Plan[JobView]:
        """Resume a job that is Paused, Aborted or Failed. The options are `retry_failed` and `allow_repeats`."""
        return call(JobView, "POST", _path(id, "resume"), options)

    @returns
    def retry(self, /, id: str, **options: Any) -> Plan[JobView]:
        """Run a Completed job's failed requests again.

        The options are `requests`, `cause`, `error_type`, `isolate`, `batch_size`, `finish`, `allow_repeats`,
        `overwrite` and `forget`.
        """
        return call(JobView, "POST", _path(id, "retry"), options)

    @returns
    def move(self, /, id: str, **where: str | None) -> Plan[JobView]:
        """Move a job in the flex queue. Give one of `to="front"`, `to="end"`, `before=id` and `after=id`."""
        return call(JobView, "POST", _path(id, "move"), where)

    @returns
    def change(self, /, id: str, **options: Any) -> Plan[JobView]:
        """Change a job's options, such as `threads` or `rate_limit`, also while it runs."""
        return call(JobView, "PATCH", _path(id), options)

    @yields
    def threads(self, id: str, *, as_of: AsOf = None) -> Pages[ThreadView]:
        return Pages(ThreadView, _path(id, "threads"), as_of=as_of, limit=1000)

    @yields
    def attempts(self, id: str) -> Pages[EndedAttempt]:
        return Pages(EndedAttempt, _path(id, "attempts"), limit=1000)

    @yields
    def changes(self, id: str, *, table: str | None = None, key: str | None = None) -> Pages[Change]:
        """Yield the rows that an undoable job changed, or that a dry run would have."""
        return Pages(Change, _path(id, "changes"), table=table, key=key, limit=1000)

    @returns
    def download_changes(
        self, /, id: str, target: IO[bytes], format: Literal["csv", "jsonl"] = "csv", **filters: Any
    ) -> Plan[None]:
        """Write a job's changes to a binary file. The filters are `table` and `key`."""
        yield Call("GET", _path(id, "changes"), params={"format": format, **filters}, timeout_s=None, target=target)

    @yields
    def row_changes(self, table: str, key: object) -> Pages[RowChange]:
        """Yield one row's changes by every undoable job, the oldest first. A composite key has commas."""
        return Pages(RowChange, "/v1/rows/changes", table=table, key=str(key), limit=1000)

    @returns
    def undo(self, /, id: str, **options: Any) -> Plan[JobView]:
        """Submit a job that takes this one's changes back. It takes `overwrite`, and options such as `dry_run`."""
        return call(JobView, "POST", _path(id, "undo"), options)

    @returns
    def errors(self, id: str, *, as_of: AsOf = None) -> Plan[list[ErrorView]]:
        return Pages(ErrorView, _path(id, "errors"), as_of=as_of).whole()

    @yields
    def requests(self, /, id: str, **filters: Any) -> Pages[RequestView]:
        """Yield a job's requests. The filters are `status`, `cause`, `key`, `repeated`, `search` and `as_of`."""
        return Pages(RequestView, _path(id, "requests"), **{"limit": 1000} | filters)

    @returns
    def download(
        self, /, id: str, target: IO[bytes], format: Literal["csv", "jsonl"] = "csv", **filters: Any
    ) -> Plan[None]:
        """Write the requests that pass the filters to a binary file."""
        yield Call("GET", _path(id, "requests"), params={"format": format, **filters}, timeout_s=None, target=target)

    @returns
    def results(self, id: str) -> Plan[list[dict[str, Any]]]:
        """Return the rows of a job's results, as JSON has them, for a data frame. They are all held in memory."""
        lines = io.BytesIO()
        yield Call("GET", _path(id, "results"), params={"format": "jsonl"}, timeout_s=None, target=lines)
        rows: list[dict[str, Any]] = msgspec.json.Decoder().decode_lines(lines.getbuffer())
        # Polars takes a column's type from the first rows, so it would refuse a late error among nulls.
        for row in rows:
            error = next(reversed(row))  # The column of errors comes last, whatever its name.
            row[error] = row[error] or ""
        return rows

    @returns
    def download_results(self, id: str, target: IO[bytes], format: ResultFormat = "csv") -> Plan[None]:
        """Write a job's results to a binary file."""
        yield Call("GET", _path(id, "results"), params={"format": format}, timeout_s=None, target=target)

    @returns
    def request(self, id: str, number: int, *, as_of: AsOf = None) -> Plan[RequestView]:
        return call(RequestView, "GET", _path(id, "requests", number), params={"as_of": as_of})

    @returns
    def correct(self, id: str, number: int, input: Any) -> Plan[RequestView]:
        """Replace a failed request's input, for its next retry."""
        return call(RequestView, "PATCH", _path(id, "requests", number), {"input": input})

    @returns
    def request_history(self, id: str, number: int) -> Plan[list[RequestEvent]]:
        return Pages(RequestEvent, _path(id, "requests", number, "history")).whole()

    @yields
    def history(self, id: str, *, chunks: bool = False) -> Pages[HistoryLine]:
        return Pages(HistoryLine, _path(id, "history"), chunks=chunks, limit=1000)

    @returns
    def report(self, id: str) -> Plan[JobReport]:
        return call(JobReport, "GET", _path(id, "report"))


def _requests_of(records: Iterable[Any]) -> list[dict[str, Any]]:
    return [{"input": record} for record in records_of(records)]


def _path(id: str, *segments: object) -> str:
    return "/".join(["/v1/jobs", *(quote(str(part), safe="") for part in (id, *segments))])
