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
    # Through JSON, so that no two instances share a list or a dict.
    return msgspec.json.decode(msgspec.json.encode(params), type=cls)


def to_params(job: Job) -> tuple[dict[str, Any], list[str]]:
    """The fields that come back from JSON as they are, and the names of the others."""
    params, unfit = {}, []
    for field in msgspec.structs.fields(job):
        value = getattr(job, field.name)
        try:
            data = msgspec.json.encode(_with_sorted_sets(value))
            fits = msgspec.json.decode(data, type=field.type) == value
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            fits = False
        if fits:
            params[field.encode_name] = msgspec.json.decode(data)
        else:
            unfit.append(field.name)
    return params, unfit


def _with_sorted_sets(value: Any) -> Any:
    """A set's order differs from one process to the next, and would make the same parameters look different."""
    if isinstance(value, set | frozenset):
        return sorted(map(_with_sorted_sets, value), key=msgspec.json.encode)
    if isinstance(value, list | tuple):
        return list(map(_with_sorted_sets, value))
    if (fields := values.fields_of(value)) is not None and isinstance(plain := msgspec.to_builtins(value), dict):
        return {
            name: _with_sorted_sets(item)
            for name, item in (fields if isinstance(value, dict) else plain | fields).items()
        }
    return value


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
    fields = _restorer.decode(state)
    job = msgspec.convert(fields, cls)
    for name, value in zip(job.__struct_fields__, map(fields.get, job.__struct_encode_fields__), strict=True):
        # A Counter stays one though it is annotated as a dict, and a row stays known as it was read.
        if isinstance(value, dict | list) and value == getattr(job, name):
            setattr(job, name, value)
    return job


def to_state(job: Job) -> bytes:
    """Raises unless the state would come back as it is, which is why it is called before the commit."""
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
        if before != after and repr(before) != repr(after):  # NaN is not equal to itself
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
    """Describe all that the instance holds, so that a later change to it shows."""
    return {name: repr(value) for name, value in (msgspec.structs.asdict(job) | stray_attributes(job)).items()}


def first_change(job: Job, before: dict[str, str]) -> str | None:
    return next((name for name, text in describe_values(job).items() if before.get(name) != text), None)


def copy_of(job: J) -> J:
    copy = msgspec.structs.replace(job)
    vars(copy).update(stray_attributes(job))
    return copy
