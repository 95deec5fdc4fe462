"""The client, which has one method for each route of the HTTP API."""

import math
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Literal, Self
from urllib.parse import quote

import msgspec

from batchwright.client.transport import Transport
from batchwright.protocol.http import EventView, IssuedToken, LimitsView, NewSchedule
from batchwright.protocol.submission import JobClass
from batchwright_events.statuses import ENDED
from batchwright_events.types import Change, MissedPolicy
from batchwright_projections.folds.tokens import TokenView
from batchwright_projections.views.attempts import EndedAttempt, SlotsView
from batchwright_projections.views.history import HistoryLine
from batchwright_projections.views.report import JobReport
from batchwright_projections.views.statistics import StatisticsView
from batchwright_projections.views.types import (
    ErrorView,
    JobView,
    PruneResult,
    RequestEvent,
    RequestView,
    ScheduleView,
    ThreadView,
)

File = str | os.PathLike[str]
AsOf = int | datetime | str | None  # A point in the past is a ledger position or a time.

_LONG_POLL_S = 30


class Client:
    """A client of a Batchwright service. A refused call raises a `Refusal`, which has a `code` and a `detail`.

    While the service cannot be reached, calls that are safe to repeat are tried again for `retry_s` seconds.
    """

    def __init__(self, url: str, token: str, *, timeout_s: float = 90, retry_s: float = 30) -> None:
        self._transport = Transport(url, token, timeout_s, retry_s)
        self._call, self._pages = self._transport.call, self._transport.pages

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(
        self,
        job: str,
        params: Mapping[str, Any] | None = None,
        *,
        records: Iterable[Any] | None = None,
        file: File | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> JobView:
        """Submit a job of the class `job`.

        `fields` are any other fields of a submission, such as options. `records` is shorthand for `requests` that have
        only an input, and `file` uploads the records from a file.
        """
        submission = {"job": job, "params": dict(params or {}), **fields}
        if records is not None:
            submission["requests"] = [{"input": record} for record in records]
        headers = {"Idempotency-Key": idempotency_key or secrets.token_hex(16)}
        if file is None:
            return self._call(JobView, "POST", "/v1/jobs", submission, headers=headers)
        query = {"submission": msgspec.json.encode(submission).decode(), "sheet": sheet, "encoding": encoding}
        return self._call(JobView, "POST", "/v1/uploads", Path(file), params=query, headers=headers, timeout_s=None)

    def add_requests(self, id: str, records: File | Iterable[Any], **file_options: str) -> JobView:
        """Add records, or a file of them, to a New job. For a file, `sheet` and `encoding` may be given."""
        body = Path(records) if isinstance(records, str | os.PathLike) else [{"input": record} for record in records]
        return self._call(JobView, "POST", _path(id, "requests"), body, params=file_options, timeout_s=None)

    def job(self, id: str, *, as_of: AsOf = None) -> JobView:
        return self._call(JobView, "GET", _path(id), params={"as_of": as_of})

    def jobs(self, **filters: Any) -> Iterator[JobView]:
        """Yield jobs, the newest first. The filters are `status`, `outcome`, `job`, `created_by` and `parent`."""
        return self._pages(JobView, "/v1/jobs", **filters)

    def wait(self, id: str, timeout_s: float = math.inf) -> JobView:
        """Return the job once it has ended. Raise TimeoutError if that takes longer than `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        while True:
            seconds = round(min(max(deadline - time.monotonic(), 0), _LONG_POLL_S), 3)
            job = self._call(JobView, "GET", _path(id), params={"wait": seconds}, timeout_s=seconds)
            if job.status in ENDED:
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{id} is still {job.status} after {timeout_s:g} seconds.")

    def watch(self, id: str) -> Iterator[JobView]:
        """Yield the job now and as it changes, until it has ended. This survives a restart of the service."""
        for data in self._transport.events(_path(id, "stream")):
            job = msgspec.json.decode(data, type=JobView)
            yield job
            if job.status in ENDED:
                return

    def start(self, id: str) -> JobView:
        return self._call(JobView, "POST", _path(id, "start"))

    def abort(self, id: str) -> JobView:
        return self._call(JobView, "POST", _path(id, "abort"))

    def pause(self, id: str) -> JobView:
        return self._call(JobView, "POST", _path(id, "pause"))

    def resume(self, id: str, **options: Any) -> JobView:
        """Resume a job that is Paused, Aborted or Failed. The options are `retry_failed` and `allow_repeats`."""
        return self._call(JobView, "POST", _path(id, "resume"), options)

    def retry(self, id: str, **options: Any) -> JobView:
        """Run a Completed job's failed requests again.

        The options are `requests`, `error_type`, `isolate`, `batch_size`, `finish` and `allow_repeats`.
        """
        return self._call(JobView, "POST", _path(id, "retry"), options)

    def move(self, id: str, **where: str | None) -> JobView:
        """Move a job in the flex queue. Give one of `to="front"`, `to="end"`, `before=id` and `after=id`."""
        return self._call(JobView, "POST", _path(id, "move"), where)

    def change(self, id: str, **options: Any) -> JobView:
        """Change a job's options, such as `threads` or `rate_limit`, also while it runs."""
        return self._call(JobView, "PATCH", _path(id), options)

    def threads(self, id: str, *, as_of: AsOf = None) -> Iterator[ThreadView]:
        return self._pages(ThreadView, _path(id, "threads"), as_of=as_of, limit=1000)

    def attempts(self, id: str) -> Iterator[EndedAttempt]:
        return self._pages(EndedAttempt, _path(id, "attempts"), limit=1000)

    def changes(self, id: str) -> Iterator[Change]:
        """Yield the rows that a dry run would have written."""
        return self._pages(Change, _path(id, "changes"), limit=1000)

    def errors(self, id: str, *, as_of: AsOf = None) -> list[ErrorView]:
        return list(self._pages(ErrorView, _path(id, "errors"), as_of=as_of))

    def requests(self, id: str, **filters: Any) -> Iterator[RequestView]:
        """Yield a job's requests. The filters are `status`, `key`, `repeated`, `search` and `as_of`."""
        return self._pages(RequestView, _path(id, "requests"), **{"limit": 1000} | filters)

    def download(self, id: str, target: IO[bytes], format: Literal["csv", "jsonl"] = "csv", **filters: Any) -> None:
        """Write the requests that pass the filters to a binary file."""
        self._transport.download(_path(id, "requests"), target, format=format, **filters)

    def request(self, id: str, number: int, *, as_of: AsOf = None) -> RequestView:
        return self._call(RequestView, "GET", _path(id, "requests", number), params={"as_of": as_of})

    def correct(self, id: str, number: int, input: Any) -> RequestView:
        """Replace a failed request's input, for its next retry."""
        return self._call(RequestView, "PATCH", _path(id, "requests", number), {"input": input})

    def request_history(self, id: str, number: int) -> list[RequestEvent]:
        return list(self._pages(RequestEvent, _path(id, "requests", number, "history")))

    def history(self, id: str, *, chunks: bool = False) -> Iterator[HistoryLine]:
        return self._pages(HistoryLine, _path(id, "history"), chunks=chunks, limit=1000)

    def report(self, id: str) -> JobReport:
        return self._call(JobReport, "GET", _path(id, "report"))

    def prune(self, **options: Any) -> PruneResult:
        """Erase ended jobs. Give either `jobs` or `older_than_days`, and optionally `only_payloads`."""
        return self._call(PruneResult, "POST", "/v1/prune", options, timeout_s=None)

    def events(self, *, job: str | None = None, after: int | None = None) -> Iterator[EventView]:
        return self._pages(EventView, "/v1/events", job=job, after=after, limit=1000)

    def follow(self, *, job: str | None = None, after: int | None = None) -> Iterator[EventView]:
        """Yield every event once and in order, and keep waiting for more. This survives a restart of the service."""
        for data in self._transport.events("/v1/events/stream", job=job, after=after):
            yield msgspec.json.decode(data, type=EventView)

    def queue(self) -> list[JobView]:
        return list(self._pages(JobView, "/v1/queue"))

    def slots(self) -> SlotsView:
        return self._call(SlotsView, "GET", "/v1/slots")

    def stats(self, minutes: int = 60, *, as_of: AsOf = None) -> StatisticsView:
        return self._call(StatisticsView, "GET", "/v1/stats", params={"minutes": minutes, "as_of": as_of})

    def limits(self) -> LimitsView:
        return self._call(LimitsView, "GET", "/v1/limits")

    def job_classes(self) -> list[JobClass]:
        return list(self._pages(JobClass, "/v1/job-classes"))

    def schedules(self) -> list[ScheduleView]:
        return list(self._pages(ScheduleView, "/v1/schedules"))

    def create_schedule(
        self,
        name: str,
        cron: str,
        submission: Mapping[str, Any],
        *,
        timezone: str | None = None,
        missed: MissedPolicy = "latest",
        overlap: bool = False,
    ) -> ScheduleView:
        schedule = NewSchedule(name, cron, dict(submission), timezone, missed, overlap)
        return self._call(ScheduleView, "POST", "/v1/schedules", schedule)

    def delete_schedule(self, name: str) -> None:
        self._transport.open("DELETE", f"/v1/schedules/{quote(name, safe='')}")

    def tokens(self) -> list[TokenView]:
        return list(self._pages(TokenView, "/v1/tokens"))

    def create_token(self, name: str, role: str) -> IssuedToken:
        return self._call(IssuedToken, "POST", "/v1/tokens", {"name": name, "role": role})

    def revoke_token(self, name: str) -> None:
        self._transport.open("DELETE", f"/v1/tokens/{quote(name, safe='')}")


def _path(id: str, *segments: object) -> str:
    return "/".join(["/v1/jobs", *(quote(str(part), safe="") for part in (id, *segments))])
