"""Telling the user of the webhooks and emails that a command has not delivered."""

from contextlib import suppress

import anyio

from batchwright.app.ledgers import open_ledger_reader
from batchwright.cli.terminal import say
from batchwright.runtime.outbox.delivery import jobs_of_unsent
from batchwright.settings import Settings
from batchwright_events.event import LedgerError
from batchwright_projections.folds.job_row import JOBS
from batchwright_projections.rows import Rows

_JOBS_NAMED = 5


def say_what_is_unsent(settings: Settings, id: str) -> None:
    """Say what was given up for the job, and what is left in the outbox. Call it once the service has stopped."""
    with suppress(LedgerError):  # The job's own outcome has been shown, and must decide the exit code.
        for line in anyio.run(_lines, settings, id):
            say(line)


async def _lines(settings: Settings, id: str) -> list[str]:
    async with open_ledger_reader(settings) as store:
        rows = Rows(store)
        job = await rows.resolve(rows.find, JOBS, id)
        lines = [f"{id}: {warning}" for warning in job.output.undelivered] if job else []
        for kind, ids in (await jobs_of_unsent(store)).items():
            owners = list(dict.fromkeys(ids))
            named = ", ".join(owners[:_JOBS_NAMED]) + (" and others" if len(owners) > _JOBS_NAMED else "")
            what = f"1 {kind} of {named} has" if len(ids) == 1 else f"{len(ids):,} {kind}s of {named} have"
            jobs = [await rows.resolve(rows.find, JOBS, owner) for owner in owners[:_JOBS_NAMED]]
            failures = [why for each in jobs if each for why in each.output.delayed_webhooks.values()]
            reasons = dict.fromkeys(failures if kind == "webhook" else ())
            remedy = "The next `batchwright run` or `batchwright serve` tries again."
            lines.append(" ".join([f"{what} not been sent.", *reasons, remedy]))
        return lines
