"""Follows a job to its end, with a progress bar on a terminal and with occasional lines elsewhere."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from batchwright.cli.render import exit_code, show_job
from batchwright.cli.terminal import duration, err, say, text
from batchwright.refusal import WrongStatus
from batchwright_events.statuses import ENDED, Status

if TYPE_CHECKING:
    from batchwright.client.client import Client
    from batchwright_projections.views.types import JobView

_LINE_INTERVAL_S = 10
_IDLE_STATUSES = (*ENDED, Status.PAUSED, Status.NEW)


def follow_to_end(client: "Client", id: str, *, as_json: bool, is_hosted_here: bool) -> int:
    """Follow a job until it ends or pauses, show it, and return the exit code.

    If the service is hosted by this process, also follow the jobs that this one chains, and pause on Ctrl-C.
    """
    waiting, code = [id], 0
    while waiting:
        current = waiting.pop(0)
        try:
            job = follow(client, current)
        except KeyboardInterrupt:
            if not is_hosted_here:
                raise
            job, waiting = _pause(client, current), []
        else:
            waiting += children_to_follow(client, current) if is_hosted_here else []
        if current == id or not as_json:
            show_job(client, job, as_json=as_json)
        code = max(code, exit_code(job) if job.status in ENDED else 1)
    return code


def follow(client: "Client", id: str) -> "JobView":
    """Show a job's progress until it has ended, is paused or is New, and return its last view."""
    with _progress_bar() if err.is_terminal else _progress_lines() as show:
        for job in client.watch(id):
            show(job)
            if job.status in _IDLE_STATUSES and not job.stopping:
                break
    return job


def children_to_follow(client: "Client", id: str) -> list[str]:
    """Return the ids of the jobs that a job has chained and that will run soon, the oldest first."""
    return [child.id for child in reversed(list(client.jobs(parent=id))) if _runs_soon(child)]


def _runs_soon(job: "JobView") -> bool:
    """Tell whether a chained job is worth following. If it waits for a time or another job, tell the user so."""
    if job.waiting_for and job.waiting_for.reason in ("date", "after", "window"):
        say(f"{job.id} is left for `batchwright serve`. {job.waiting_for.detail}")
        return False
    return job.status is not Status.NEW


def _pause(client: "Client", id: str) -> "JobView":
    say("Pausing once the work in flight is recorded. A second Ctrl-C stops at once, which is safe too.")
    with suppress(WrongStatus):
        client.pause(id)
    try:
        return follow(client, id)
    except KeyboardInterrupt:
        os._exit(130)


@contextmanager
def _progress_bar() -> Iterator[Callable[["JobView"], None]]:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
    )
    with Progress(*columns, console=err, transient=True) as progress:
        task = progress.add_task("", total=None, detail="")
        yield lambda job: progress.update(
            task,
            description=f"{job.id} {job.job}",
            total=job.requests or None,
            completed=job.requests - job.pending,
            detail=_describe_progress(job),
        )


@contextmanager
def _progress_lines() -> Iterator[Callable[["JobView"], None]]:
    """Yield a function that prints a job's progress at intervals, and whenever it waits for something new."""
    shown_at, waited_for = time.monotonic(), None

    def show(job: "JobView") -> None:
        nonlocal shown_at, waited_for
        is_new_wait = job.waiting_for is not None and job.waiting_for.detail != waited_for
        if is_new_wait or time.monotonic() - shown_at > _LINE_INTERVAL_S:
            shown_at, waited_for = time.monotonic(), job.waiting_for.detail if job.waiting_for else waited_for
            say(f"{job.id} {_describe_progress(job)}")

    yield show


def _describe_progress(job: "JobView") -> str:
    if job.waiting_for:
        return text(job.waiting_for.detail).plain
    if job.status is Status.PREPARING and job.records_read and not job.stopping:
        return f"preparing: {job.records_read:,} records"
    if job.status is not Status.PROCESSING or job.stopping:
        return "stopping" if job.stopping else job.status.lower()
    parts = [f"{job.requests - job.pending:,}/{job.requests:,}"]
    parts += [f"{job.failed:,} failed"] if job.failed else []
    parts += [f"{job.rate:,.0f}/s", f"ETA {duration(job.eta_s)}"] if job.rate and job.eta_s is not None else []
    return "  ".join(parts)
