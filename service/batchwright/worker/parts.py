"""The parts of an attempt, one for each transaction: how they are numbered, and what each did."""

from typing import Any

import msgspec
from msgspec import Struct

from batchwright.submission import NewJob
from batchwright_events.facts import Amount, Change, Email, KeyedSource, Outcomes, Rehearsed
from batchwright_events.spans import Spans, unpack
from batchwright_events.statuses import Kind

WHOLE, BEFORE_CHUNK = 0, -1  # the parts of an attempt that are not a request's number


class Prepared(Struct, omit_defaults=True):
    source: KeyedSource | None = None
    key: list[str] = []
    warnings: list[str] = []
    count: int | None = None  # in a dry run, the records that were not stored too


class Part(Struct, omit_defaults=True):
    """What one transaction did. Receipts hold these, so a field is never renamed."""

    id: int = WHOLE
    sequence: int = 0
    outcomes: Outcomes = msgspec.field(default_factory=Outcomes)
    state: bytes | None = None
    counters: dict[str, Amount] = {}
    jobs: list[NewJob] = []
    emails: list[Email] = []
    result: Any = None
    prepared: Prepared | None = None
    rehearsed: Rehearsed | None = None
    changes: list[Change] = []


def chunks_of(numbers: Spans, size: int | None) -> dict[int, list[int]]:
    """An attempt's chunks, by the part of their receipts. Committing and settling must agree, so both ask here."""
    every = unpack(numbers)
    size = size or len(every) or 1
    return {every[start] if start else WHOLE: every[start : start + size] for start in range(0, len(every), size)}


def possible_parts(kind: Kind, numbers: Spans, size: int | None) -> list[int]:
    """The id of every transaction that the attempt might commit."""
    chunks = chunks_of(numbers, size)
    if chunks and kind is Kind.REQUEST_JOB:  # whose first chunk may commit a request at a time
        return [*chunks, BEFORE_CHUNK, *chunks[WHOLE]]
    return list(chunks) or [WHOLE]
