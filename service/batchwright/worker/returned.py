"""What job code returns for a request: its short text, and the whole value if that is data."""

from enum import Enum
from typing import Any

from batchwright import bounds
from batchwright.redaction import SHORTEST_MASKED, holds_secret, redact, sanitize
from batchwright_events import values
from batchwright_events.messages import text_of

# A shorter secret, such as "postgres", may be in the data by chance, and must stay there.
_SHORTEST_MASKED_IN_DATA = 12


class ResultTooLarge(Exception):
    """One request's result is larger than the limit for a record."""


class ChunkTooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"The results of one chunk can take at most {bounds.megabytes(bounds.CHUNK_BYTES)}.")


def text_and_value(returned: Any, *, keeps_value: bool) -> tuple[str, bytes | None]:
    """Return the message and the encoded result. The message is empty if views can make it from the result.

    Raise UnstorableValue for a container with an item that is not data.
    """
    text = text_of(returned)
    try:
        data = values.encode(returned, typed=True) if keeps_value else None
    except values.UnstorableValue:
        data = None
    if data is None:
        return sanitize(text), None
    if len(data) > bounds.RECORD_BYTES:
        raise ResultTooLarge(
            f"The result takes {bounds.megabytes(len(data))}, and the limit for one request's result is "
            f"{bounds.megabytes(bounds.RECORD_BYTES)}. Write it to a table or a file, and return where it is."
        )
    if holds_secret(data) and (hidden := masked(value := values.decode(data), SHORTEST_MASKED)) != value:
        return sanitize(text_of(hidden)), values.encode(masked(value, _SHORTEST_MASKED_IN_DATA))
    return sanitize(text) if isinstance(returned, Enum) else "", data


def masked(value: Any, shortest: int) -> Any:
    """Return the value with the secrets in its text masked."""
    if isinstance(value, dict):
        return {masked(key, shortest): masked(item, shortest) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return type(value)(masked(item, shortest) for item in value)
    return redact(value, shortest) if isinstance(value, str) else value
