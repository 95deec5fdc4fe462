"""The body of a receipt, and the numbers under which an attempt's transactions leave theirs.

A receipt waits in the user's database, and may be read by a later version of Batchwright. So this is a stored format.
`databases/receipts.py` explains how receipts make writes exactly-once.
"""

import msgspec
from msgspec import Struct

from batchwright.protocol.report import UNNAMED_DEPENDENCY, OutgoingMessage, TransactionResult, TryLater
from batchwright_events.spans import Spans, unpack
from batchwright_events.statuses import PENDING, Kind
from batchwright_events.types import Code, Usage

VERSION = 2

# A transaction is numbered by its first request, with two exceptions.
WHOLE = 0  # An attempt's first chunk has this number, as does its only transaction if it has no requests.
BEFORE_CHUNK = -1  # The before_chunk hook of a RequestJob may commit by itself.


class UnreadableReceipt(Exception):
    """A later version of Batchwright wrote the receipt."""


class _Versioned(Struct):
    version: int = 1  # Receipts of version 1 do not have this field.


class Receipt(_Versioned, omit_defaults=True):
    """A transaction's result, with those of earlier ones in the attempt that wrote nothing and left no receipt."""

    parts: list[TransactionResult] = []
    usage: Usage = {}
    peak: Usage = {}
    code: Code | None = None


def encode_receipt(parts: list[TransactionResult], usage: Usage, peak: Usage, code: Code) -> bytes:
    return msgspec.msgpack.encode(Receipt(VERSION, parts, usage, peak, code))


def decode_receipt(data: bytes) -> Receipt:
    if (version := msgspec.msgpack.decode(data, type=_Versioned).version) > VERSION:
        raise UnreadableReceipt(f"A receipt has version {version}, and this Batchwright reads up to {VERSION}.")
    receipt = msgspec.msgpack.decode(data, type=Receipt)
    for part in receipt.parts:
        part.messages, part.emails = [*part.messages, *map(OutgoingMessage.of_email, part.emails)], []
        if PENDING in part.outcomes.statuses and not part.try_later:  # Version 1 did not record why.
            part.try_later = TryLater(UNNAMED_DEPENDENCY, "It was told to try later.")
    return receipt


def chunks_of(numbers: Spans, size: int | None) -> dict[int, list[int]]:
    """Split an attempt's requests into chunks, keyed by the number of each chunk's transaction.

    The worker that commits and the service that settles a lost attempt both use this, so they agree on the numbers.
    """
    requests = unpack(numbers)
    size = size or len(requests) or 1
    return {
        requests[start] if start else WHOLE: requests[start : start + size] for start in range(0, len(requests), size)
    }


def possible_transactions(kind: Kind, numbers: Spans, size: int | None) -> list[int]:
    """Return the number of every transaction that the attempt might commit."""
    chunks = chunks_of(numbers, size)
    if chunks and kind is Kind.REQUEST_JOB:  # A RequestJob's first chunk may commit one request at a time.
        return [*chunks, BEFORE_CHUNK, *chunks[WHOLE]]
    return list(chunks) or [WHOLE]
