"""Turning flags, which are all text, into a submission."""

from pathlib import Path
from typing import Any

import msgspec

from batchwright.cli.flags import JobFlags
from batchwright.cli.options import parse_options
from batchwright.protocol.submission import JobClass
from batchwright.refusal import Invalid, suggest

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def submission_of(name: str, flags: JobFlags, classes: list[JobClass]) -> dict[str, Any]:
    """Without the file of `--input`."""
    fields = parse_options(flags.given())
    pairs, sql, key, snapshot = (fields.pop(flag, None) for flag in ("param", "query", "key", "snapshot"))
    file, sheet, encoding = (fields.pop(flag, None) for flag in ("input", "sheet", "encoding"))
    if file is not None and not Path(file).is_file():
        raise Invalid(f"There is no file {file}.")
    if (sheet or encoding) and not file:
        raise Invalid("--sheet and --encoding go with --input.")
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
    schema = next((cls.params for cls in classes if cls.name == name), {})
    return {"job": name, "params": dict(_parameter(pair, schema) for pair in pairs or ()), **fields}


def choose_class(name: str | None, classes: list[JobClass]) -> str:
    names = [cls.name for cls in classes]
    if name is None and len(names) != 1:
        raise Invalid(f"Name the job's class, as in jobs.py:MyJob. {suggest('', names)}")
    return name or names[0]


def _parameter(pair: str, schema: dict[str, Any]) -> tuple[str, Any]:
    """The value stays text where the field takes text, so 00123 keeps its zeros."""
    name, has_value, text = pair.partition("=")
    if not has_value:
        raise Invalid(f"A parameter is written name=value, not {pair!r}.")
    types = _types(schema.get("properties", {}).get(name, {}), schema)
    if "string" in types and not (text == "null" and "null" in types):
        return name, text
    if "boolean" in types and text.lower() in _TRUTHS:
        return name, _TRUTHS[text.lower()]
    try:
        return name, msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return name, text


def _types(field: dict[str, Any], schema: dict[str, Any]) -> set[str]:
    if "$ref" in field:
        field = schema["$defs"][field["$ref"].rpartition("/")[2]]
    if any(isinstance(choice, str) for choice in field.get("enum", ())):
        return {"string"}
    return {field.get("type", "")}.union(*(_types(member, schema) for member in field.get("anyOf", ())))
