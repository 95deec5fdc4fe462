"""What job code returns for a request: its short text, and the whole value if that is data."""

from typing import Any

import msgspec

from batchwright import bounds
from batchwright.logs import redact, sanitize
from batchwright_events import values

_UNMISTAKABLE = 12  # A shorter secret, such as "postgres", may be in the data by chance, and must stay there.


class ResultTooLarge(Exception):
    pass


class ChunkTooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"The results of one chunk can take at most {bounds.megabytes(bounds.CHUNK_BYTES)}.")


def text_and_value(returned: Any, *, keeps_value: bool) -> tuple[str, bytes | None]:
    """Return the message and the encoded result. A container that holds what is not data raises UnstorableValue."""
    text = _text_of(returned)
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
    if redact(text, _UNMISTAKABLE) != text:
        data = values.encode(masked(values.decode(data), _UNMISTAKABLE))
    return sanitize(text), data


def _text_of(returned: Any) -> str:
    if isinstance(returned, dict | list | tuple | msgspec.Struct):
        return msgspec.json.encode(values.to_json(returned)).decode()
    return str(returned)


def masked(value: Any, shortest: int) -> Any:
    """Return the value with the secrets in its text masked."""
    if isinstance(value, dict):
        return {masked(key, shortest): masked(item, shortest) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(masked(item, shortest) for item in value)
    return redact(value, shortest) if isinstance(value, str) else value
