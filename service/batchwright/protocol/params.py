"""A job instance's fields as the parameters of a submission."""

from typing import Any, NamedTuple

import msgspec

from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import Job
from batchwright_events import values


class JsonFields(NamedTuple):
    params: dict[str, Any]
    unfit_names: list[str]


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
