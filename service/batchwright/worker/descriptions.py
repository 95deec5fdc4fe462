"""Describing the job classes, with the schemas from which forms and the command line are made."""

import inspect
from typing import Any

import msgspec

from batchwright.authoring.jobs import AllowsCallouts, Job, Stateful, defines
from batchwright.protocol.messages import Described, Setup
from batchwright.protocol.submission import JobClass
from batchwright.worker.code import Registry
from batchwright.worker.submissions import with_default_options


def describe(registry: Registry, setup: Setup) -> Described:
    classes, problems = [], list(registry.problems)
    for name, cls in sorted(registry.classes.items()):
        try:
            classes.append(_describe(cls, registry.fingerprint, setup))
        except (TypeError, NameError, ValueError) as error:
            problems.append(
                f"The fields of {name} cannot be parameters: {error}. For a client or a cache, use cached_property."
            )
    return Described(classes, problems)


def _describe(cls: type[Job], fingerprint: str, setup: Setup) -> JobClass:
    input_type = getattr(cls, "Input", None)
    return JobClass(
        name=cls.__name__,
        kind=cls.KIND,
        description=inspect.cleandoc(vars(cls).get("__doc__") or ""),
        stateful=issubclass(cls, Stateful),
        allows_callouts=issubclass(cls, AllowsCallouts),
        has_start=defines(cls, "start"),
        params=_with_local_times(_schema(cls), cls),
        input=input_type and _schema(input_type),
        options=with_default_options(cls.options, setup),
        fingerprint=fingerprint,
    )


def _schema(kind: Any) -> dict[str, Any]:
    """Return a type's JSON Schema with its properties at the top, where forms and the command line look for them."""
    schema = msgspec.json.schema(kind)
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    return plain


def _with_local_times(schema: dict[str, Any], cls: type[Job]) -> dict[str, Any]:
    """Mark the parameters that take a time without an offset, which JSON Schema would show as mere text."""
    info = msgspec.inspect.type_info(cls)
    for field in info.fields if isinstance(info, msgspec.inspect.StructType) else ():
        types = getattr(field.type, "types", [field.type])
        if any(isinstance(each, msgspec.inspect.DateTimeType) and not each.tz for each in types):
            schema["properties"][field.encode_name]["format"] = "date-time-local"
    return schema
