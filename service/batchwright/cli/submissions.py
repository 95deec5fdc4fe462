"""Builds a submission from the flags of a command."""

from typing import Any

import msgspec

from batchwright.cli.flags import JobFlags
from batchwright.cli.inputs import read_options_of
from batchwright.cli.options import parse_options
from batchwright.protocol.submission import JobClass
from batchwright.refusal import Invalid, suggest

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def build_submission(name: str, flags: JobFlags, classes: list[JobClass]) -> dict[str, Any]:
    """Return the submission of the job class `name`. The caller sends the files of `--input`."""
    fields = parse_options(flags.given())
    pairs, sql, key, snapshot = (fields.pop(flag, None) for flag in ("param", "query", "key", "snapshot"))
    for flag in ("input", *read_options_of(flags).__struct_fields__):
        fields.pop(flag, None)
    if sql:
        fields["query"] = {
            "sql": sql,
            "key": key and [column.strip() for column in key.split(",")],
            "snapshot": snapshot,
        }
    elif key or snapshot:
        raise Invalid("--key and --snapshot go with --query.")
    if soql := fields.pop("soql", None):
        fields["query"] = fields.get("query", {}) | {"soql": soql}
    return {"job": name, "params": parse_parameters(pairs or [], name, classes), **fields}


def parse_parameters(pairs: list[str], job_class: str, classes: list[JobClass]) -> dict[str, Any]:
    schema = next((cls.params for cls in classes if cls.name == job_class), {})
    return dict(_parse_parameter(pair, schema) for pair in pairs)


def choose_class(name: str | None, classes: list[JobClass]) -> str:
    """Return `name`, or the name of the only job class if none was given."""
    names = [cls.name for cls in classes]
    if name is None and len(names) != 1:
        raise Invalid(f"Name the job's class, as in jobs.py:MyJob. {suggest('', names)}")
    return name or names[0]


def _parse_parameter(pair: str, schema: dict[str, Any]) -> tuple[str, Any]:
    """Split "name=value", and convert the value to the type that the parameters' schema asks for.

    The value stays text if the parameter takes text, so that 00123 keeps its zeros.
    """
    name, has_value, text = pair.partition("=")
    if not has_value:
        raise Invalid(f"A parameter is written name=value, not {pair!r}.")
    types = _json_types(schema.get("properties", {}).get(name, {}), schema)
    if "string" in types and not (text == "null" and "null" in types):
        return name, text
    if "boolean" in types and text.lower() in _BOOLEANS:
        return name, _BOOLEANS[text.lower()]
    try:
        return name, msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return name, text


def _json_types(field: dict[str, Any], schema: dict[str, Any]) -> set[str]:
    """Return the names of the JSON types that a field of `schema` allows."""
    if "$ref" in field:
        field = schema["$defs"][field["$ref"].rpartition("/")[2]]
    if any(isinstance(choice, str) for choice in field.get("enum", ())):
        return {"string"}
    return {field.get("type", "")}.union(*(_json_types(member, schema) for member in field.get("anyOf", ())))
