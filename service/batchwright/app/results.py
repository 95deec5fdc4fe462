"""What a Python caller gets back from running a job: its views, and those of the jobs that it chained."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from batchwright.app.service import Service
from batchwright.refusal import Unavailable
from batchwright_events.statuses import ENDED, Status
from batchwright_events.types import Change, Email
from batchwright_projections.views.changes import ChangeFilter, changes_of
from batchwright_projections.views.requests import RequestFilter
from batchwright_projections.views.types import ErrorView, JobView, RequestView, ThreadView

NO_LIMIT = 2**31


class Run(Struct):
    """The result of `run`: the views of a job that has ended or paused."""

    job: JobView
    requests: list[RequestView]
    threads: list[ThreadView]
    errors: list[ErrorView]
    children: list["Run"]  # Children are the jobs that this job submitted or enqueued.
    changes: list[Change]  # Only a dry run or an undoable job records its changes.
    emails: list[Email] = []  # A test collects the emails of the job and its children here, and sends none.

    @property
    def result(self) -> Any:
        return self.job.result


async def collect(service: Service, id: str) -> Run:
    """Wait until the job stops making progress, and gather its views and those of its children."""
    job = await service.feeds.wait_until(id, is_at_rest)
    if job.waiting_for:
        raise Unavailable(job.waiting_for.detail)
    return await _gather(service, job, collect)


async def collect_now(service: Service, id: str) -> Run:
    """Gather the views of the job and its children as they are, without waiting for any of them."""
    return await _gather(service, await service.job(id), collect_now)


async def _gather(service: Service, job: JobView, of_child: Callable[[Service, str], Awaitable[Run]]) -> Run:
    reader, id = service.reader(), job.id
    children = (await reader.jobs({"parent": id}, None, NO_LIMIT)).items
    return Run(
        job,
        (await reader.requests(id, RequestFilter(), 0, NO_LIMIT)).items,
        (await reader.threads(id, 0, NO_LIMIT)).items,
        (await reader.errors(id)).items,
        [await of_child(service, child.id) for child in reversed(children)],
        (await changes_of(service.store, id, ChangeFilter(), 0, NO_LIMIT)).items,
    )


def is_at_rest(job: JobView) -> bool:
    is_stuck = job.waiting_for is not None and job.waiting_for.reason == "unavailable"
    return is_stuck or job.status in (*ENDED, Status.PAUSED, Status.NEW)
