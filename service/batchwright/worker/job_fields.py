"""A job's fields as data: its parameters as JSON, and a stateful job's state as stored values."""

from types import FunctionType
from typing import Any, NamedTuple, TypeVar

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job
from batchwright.databases.originals import has_read_any
from batchwright.databases.stored import Annotator, Restorer
from batchwright_events import values

J = TypeVar("J", bound=Job)

_restorer = Restorer([])


class JsonFields(NamedTuple):
    params: dict[str, Any]
    unfit_names: list[str]


def from_params(cls: type[J], params: dict[str, Any]) -> J:
    # Going through JSON ensures that no two instances share a list or a dict.
    return msgspec.json.decode(msgspec.json.encode(params), type=cls)


def to_params(job: Job) -> JsonFields:
    """Return the job's fields that survive a round trip through JSON, and the names of those that do not."""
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
    return JsonFields(params, unfit)


def _with_sorted_sets(value: Any) -> Any:
    """Replace every set within the value by a sorted list.

    A set's order differs from one process to the next, and would make equal parameters look different.
    """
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
    """Return the job's fields as parameters. A field that JSON cannot hold is left out, and must have its default."""
    params, unfit = to_params(job)
    for field in msgspec.structs.fields(job):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.name in unfit and getattr(job, field.name) != default:
            name = f"{type(job).__name__}.{field.name}"
            raise UsageError(f"{name} would not come back from JSON as it is. Annotate its exact type.")
    return params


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
