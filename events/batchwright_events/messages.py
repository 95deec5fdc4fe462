"""The short text that stands for a value or an error."""

from typing import Any

import msgspec

from batchwright_events import values

MESSAGE_CHARS = 2_000


def truncate(text: str, limit: int = MESSAGE_CHARS) -> str:
    """Shorten the text to `limit` characters, followed by a remark that says how long it was."""
    return text if len(text) <= limit else f"{text[:limit]}… [cut from {len(text):,} characters]"


def text_of(result: Any) -> str:
    if isinstance(result, dict | list | tuple | msgspec.Struct):
        return msgspec.json.encode(values.to_json(result)).decode()
    return str(result)
