"""Cloning a job: a new one with the same class, parameters and input."""

from collections.abc import AsyncGenerator
from datetime import datetime
from hashlib import sha256
from typing import Any

import msgspec

from batchwright.app import rerun
from batchwright.app.instance import Instance
from batchwright.app.intake import Intake, NewRecords
from batchwright.protocol.submission import was_given_records
from batchwright.refusal import Gone, Invalid, WrongStatus
from batchwright_events import bodies as e
from batchwright_events.options import Until
from batchwright_events.records import decode_records
from batchwright_events.statuses import ENDED, Status
from batchwright_events.store import Store, walk
from batchwright_events.types import Idempotency, Page
from batchwright_projections.folds.job_row import Job

_ABOUT_RECORDS = {body.TYPE for body in (e.RecordsStored, e.RequestsAdded, e.RecordsDiscarded, e.InputCorrected)}


async def clone(
    instance: Instance, intake: Intake, id: str, options: dict[str, Any], actor: str, key: str | None
) -> str:
    """Submit a job like the one with this id, with `options` changed, and return the new id."""
    job = await instance.reader().job(id)
    if job.spec.undoes:
        raise Invalid(f"{id} is an undo, and cannot be cloned. Undo {job.spec.undoes} again.")
    if job.status is Status.NEW:  # It may be waiting for its records, and a clone would run without them.
        raise WrongStatus(f"{id} is New, so its input is not settled yet. Change it, or start it.")
    if was_given_records(job.spec) and job.records.is_erased:
        raise Gone(f"The records of {id} have been pruned, so it cannot be cloned.")
    new = await intake.review_again(job.spec, _not_inherited(job, instance.clock.now()) | options, actor)
    new.signature = job.signature or new.signature  # With this, `run` knows the clone by the first job's input.
    new.clone_of, new.spec.encoding = job.id, job.spec.encoding
    if not new.spec.options.dry_run:
        await _check_none_was_interrupted(instance, job.spec.job)
    digest = sha256(msgspec.json.encode([job.uid, options], order="sorted")).hexdigest()
    idempotency = Idempotency(key, digest) if key else None
    if was_given_records(job.spec):
        new_id = await intake.create_with(new, actor, await _records_of(instance.store, job), idempotency)
    else:
        new_id = await intake.create(new, actor, None, idempotency)
    instance.folder.remember(instance.settings, new_id)
    return new_id


def _not_inherited(job: Job, now: datetime) -> dict[str, Any]:
    """Return the defaults of the options that were meant for that one job."""
    defaults: dict[str, Any] = {"dry_run": False, "sample": None, "allow_outside_effects": False, "scheduled_at": None}
    has_passed = isinstance(limit := job.options.time_limit, Until) and limit.at <= now
    return defaults | ({"time_limit": None} if has_passed else {}) | ({"after": None} if job.started_at else {})


async def _check_none_was_interrupted(instance: Instance, name: str) -> None:
    """Refuse if a killed command has left a job of this class half done, since a clone would repeat that half."""
    job = await rerun.unfinished_job(instance.reader(), name)
    if job and job.status not in ENDED and not instance.role.may_run(job.id):
        raise WrongStatus(
            f"{job.id} is an unfinished {name}, and a clone could repeat what it has done. "
            f"To go on with it: batchwright resume {job.id}. To give it up: batchwright abort {job.id}."
        )


async def _records_of(store: Store, job: Job) -> NewRecords:
    """Find the records that were added to a job, as corrected. A dry run has them all, though it ran a sample."""
    added: dict[int, e.RecordsStored] = {}
    staged: dict[int, e.RecordsStored] = {}
    corrected_at: dict[int, int] = {}
    warnings: list[str] = []
    async for entries in walk(store, 0, job.id):
        for event in (entry.event() for entry in entries if entry.type in _ABOUT_RECORDS):
            match body := event.body:
                case e.RecordsStored():
                    staged[event.position] = body
                case e.RequestsAdded():
                    added, staged, warnings = added | staged, {}, warnings + body.warnings
                case e.RecordsDiscarded():
                    staged = {}
                case e.InputCorrected():
                    corrected_at[body.number] = event.position

    async def payload(position: int) -> bytes:
        if (data := await store.payload(position)) is None:
            raise Gone(f"The records of {job.id} were pruned while it was being cloned.")
        return data

    async def pages() -> AsyncGenerator[list[Page]]:
        for position, stored in added.items():
            places = {number - stored.first: at for number, at in corrected_at.items()}
            corrections = {place: await payload(at) for place, at in places.items() if 0 <= place < stored.count}
            data = _with_corrections(await payload(position), corrections)
            yield [Page(stored.count, data, {number - stored.first: at for number, at in stored.due.items()})]

    if not added:
        raise Invalid(f"{job.id} was given no records, so there is nothing to clone.")
    return NewRecords(pages(), warnings)


def _with_corrections(page: bytes, corrections: dict[int, bytes]) -> bytes:
    if not corrections:
        return page
    records = decode_records(page)
    values = records.split()
    for place, correction in corrections.items():
        values[place] = msgspec.Raw(correction)
        if records.origin:
            records.origin.faults.pop(records.origin.rows[place], None)
    records.values = msgspec.Raw(msgspec.msgpack.encode(values))
    return msgspec.msgpack.encode(records)
