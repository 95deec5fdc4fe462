"""What a user may give as a job's records in Python."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from batchwright.protocol.frames import is_from_frame_library, records_of_frame
from batchwright.refusal import Invalid


def records_of(given: Any) -> Iterable[Any]:
    """Return the records in an iterable or a data frame. Refuse what would give letters, bytes or names of fields."""
    if is_from_frame_library(given) and (rows := records_of_frame(given)) is not None:
        return rows
    if isinstance(given, str | PathLike):
        remedy = "To read a file, submit it as the job's file. For one record, put it in a list."
    elif isinstance(given, Mapping):
        remedy = "For one record, put it in a list. For one in each entry, give its .values() or .items()."
    elif isinstance(given, bytes | bytearray | memoryview) or not _is_collection(given):
        remedy = "For one record, put it in a list."
    else:
        records: Iterable[Any] = given
        return records
    raise Invalid(f"Records come as a list, another iterable or a data frame, not as {type(given).__name__}. {remedy}")


def _is_collection(given: object) -> bool:
    is_pydantic_record = getattr(type(given), "__pydantic_root_model__", None) is False  # It iterates over its fields.
    return (isinstance(given, Iterable) or hasattr(given, "__getitem__")) and not is_pydantic_record
