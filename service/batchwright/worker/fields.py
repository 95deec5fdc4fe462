"""A job's fields as data: its parameters as JSON, and a stateful job's state as stored values."""

from typing import Any, TypeVar

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job
from batchwright_events import values

J = TypeVar("J", bound=Job)


def from_params(cls: type[J], params: dict[str, Any]) -> J:
    # Through JSON, so that no two instances share a list or a dict.
    return msgspec.json.decode(msgspec.json.encode(params), type=cls)


def to_params(job: Job) -> tuple[dict[str, Any], list[str]]:
    """The fields that come back from JSON as they are, and the names of the others."""
    params, unfit = {}, []
    for field in msgspec.structs.fields(job):
        value = getattr(job, field.name)
        try:
            data = msgspec.json.encode(value)
            fits = msgspec.json.decode(data, type=field.type) == value
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            fits = False
        if fits:
            params[field.encode_name] = msgspec.json.decode(data)
        else:
            unfit.append(field.name)
    return params, unfit


def params_to_submit(job: Job) -> dict[str, Any]:
    """A field that is left out gets its default, so it must have had it."""
    params, unfit = to_params(job)
    for field in msgspec.structs.fields(job):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.name in unfit and getattr(job, field.name) != default:
            name = f"{type(job).__name__}.{field.name}"
            raise UsageError(f"{name} would not come back from JSON as it is. Annotate its exact type.")
    return params


def from_state(cls: type[J], state: bytes) -> J:
    fields = values.decode(state)
    job = msgspec.convert(fields, cls)
    for name, value in zip(job.__struct_fields__, map(fields.get, job.__struct_encode_fields__), strict=True):
        if isinstance(value, dict) and value == getattr(job, name):  # a Counter stays one, though annotated as a dict
            setattr(job, name, value)
    return job


def to_state(job: Job) -> bytes:
    """Raises unless the state would come back as it is, which is why it is called before the commit."""
    name = type(job).__name__
    if strays := [attribute for attribute in vars(job) if not hasattr(type(job), attribute)]:
        raise UsageError(
            f"{name}.{strays[0]} is not a field, so it would not carry over. Declare it: `{strays[0]}: <type> = ...`."
        )
    try:
        state = values.encode(job, typed=True)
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
        if before != after and repr(before) != repr(after):  # NaN is not equal to itself
            raise UsageError(
                f"{name}.{field} would come back from storage as {after!r:.80}, not {before!r:.80}. "
                "Give it an annotation that matches its value."
            )
    return state
