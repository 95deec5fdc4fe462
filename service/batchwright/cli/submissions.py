"""Turning flags, which are all text, into a submission."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from batchwright.cli.flags import JobFlags
from batchwright.protocol.submission import JobClass
from batchwright.refusal import Invalid, suggest
from batchwright_projections.job_ids import full_id

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def submission_of(name: str, flags: JobFlags, classes: list[JobClass]) -> dict[str, Any]:
    """Without the file of `--input`."""
    fields = flags.given()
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
    for option, read in (
        ("rate_limit", rate_limit_of),
        ("after", full_id),
        ("scheduled_at", moment_of),
        ("time_limit", time_limit_of),
    ):
        if option in fields:
            fields[option] = read(fields[option])
    schema = next((cls.params for cls in classes if cls.name == name), {})
    return {"job": name, "params": dict(_parameter(pair, schema) for pair in pairs or ()), **fields}


def moment_of(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        raise Invalid(f"{text!r} is not a time. Write it like 2027-01-31T22:00, with an offset or without.") from None


def rate_limit_of(text: str) -> float | str | None:
    if re.fullmatch(r"\d*\.?\d+", text):
        return float(text)
    return None if text.lower() == "none" else text


def time_limit_of(text: str) -> dict[str, Any]:
    if text.lower() == "none":
        return {"type": "None"}
    if length := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|)", text.lower()):
        return {"type": "Fixed", "seconds": float(length[1]) * _SECONDS[length[2]]}
    if window := re.fullmatch(r"(\d\d?:\d\d) ?- ?(\d\d?:\d\d)(?: (\S+))?", text):
        return {"type": "Window", "from": window[1], "to": window[2], "timezone": window[3]}
    if re.match(r"\d{4}-", text):
        return {"type": "Until", "at": moment_of(text)}
    raise Invalid(f"{text!r} is not a time limit. Write 90s, 30m, 2h, 2027-01-31T06:00, 22:00-06:00 or none.")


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
