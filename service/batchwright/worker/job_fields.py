"""A job's fields as data: its parameters as JSON, and a stateful job's state as stored values."""

from types import FunctionType
from typing import Any, TypeVar

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job
from batchwright.databases.originals import has_read_any
from batchwright.databases.stored import Annotator, Restorer
from batchwright_events import values

J = TypeVar("J", bound=Job)

_restorer = Restorer([])


def from_params(cls: type[J], params: dict[str, Any]) -> J:
    # Going through JSON ensures that no two instances share a list or a dict.
    return msgspec.json.decode(msgspec.json.encode(params), type=cls)


def from_state(cls: type[J], state: bytes) -> J:
    """Rebuild a Stateful job's instance from the bytes that `to_state` made."""
    fields = _restorer.decode(state)
    job = msgspec.convert(fields, cls)
    for name, value in zip(job.__struct_fields__, map(fields.get, job.__struct_encode_fields__), strict=True):
        # Undo the conversion of containers, so that a Counter stays a Counter and a record remembers its row.
        if isinstance(value, dict | list) and value == getattr(job, name):
            setattr(job, name, value)
    return job


def to_state(job: Job) -> bytes:
    """Encode a Stateful job's fields, raising UsageError unless they would be restored exactly.

    Call this before the commit, so that a state that cannot be saved rolls the transaction back.
    """
    name = type(job).__name__
    for stray, value in stray_attributes(job).items():
        raise UsageError(
            f"{name}.{stray} is not a field, so it would not carry over. Declare it with an annotation, as in "
            f"`{stray}: {type(value).__name__} = ...`. For a client or a cache, use functools.cached_property."
        )
    try:
        state = values.encode(Annotator(typed=True).annotate(job) if has_read_any() else job, typed=True)
        if len(state) > bounds.STATE_BYTES:
            raise UsageError(
                f"The state of {name} has grown to {bounds.megabytes(len(state))}, and the limit is "
                f"{bounds.megabytes(bounds.STATE_BYTES)}. Keep what grows with the records in a table."
            )
        restored = from_state(type(job), state)
    except (values.UnstorableValue, msgspec.ValidationError) as error:
        raise UsageError(f"The state of {name} cannot be saved: {error}.") from None
    for field in job.__struct_fields__:
        before, after = getattr(job, field), getattr(restored, field)
        if before != after and repr(before) != repr(after):  # NaN is not equal to itself.
            raise UsageError(
                f"{name}.{field} would come back from storage as {after!r:.80}, not {before!r:.80}. "
                "Give it an annotation that matches its value."
            )
    return state


def stray_attributes(job: Job) -> dict[str, Any]:
    """Return what job code has set on the instance besides its fields and cached properties."""
    declared = ((name, value, getattr(type(job), name, None)) for name, value in vars(job).items())
    return {
        name: value
        for name, value, default in declared
        if isinstance(default, FunctionType) or not hasattr(type(default), "__get__")
    }


def describe_values(job: Job) -> dict[str, str]:
    """Return the repr of each field and stray attribute, for `first_change` to compare against later."""
    return {name: repr(value) for name, value in (msgspec.structs.asdict(job) | stray_attributes(job)).items()}


def first_change(job: Job, before: dict[str, str]) -> str | None:
    """Return the name of the first attribute whose repr differs from the one in `before`, if there is one."""
    return next((name for name, text in describe_values(job).items() if before.get(name) != text), None)


def copy_of(job: J) -> J:
    copy = msgspec.structs.replace(job)
    vars(copy).update(stray_attributes(job))
    return copy
