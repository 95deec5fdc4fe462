"""Turning a record into the `Input` that a job declares."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import inspect

from batchwright.sources.spellings import read_moment, read_number, read_time
from batchwright_events.records import Spelling

_TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_NOTHING = {"", "null", "none", "n/a", "na", "#n/a", "nan", "-", "\\n"}
_TYPED_IN = Spelling(point_is_usual=True)


class InvalidInput(ValueError):
    """A record that does not fit the job's Input, or a row that does not fit its header."""

    def __init__(self, row: int | None, column: str | None, problem: str) -> None:
        place = [f"row {row}"] * (row is not None) + [f"column {column}"] * (column is not None)
        text = f"{', '.join(place)}: {problem}" if place else problem
        super().__init__(f"{text[0].upper()}{text[1:]}.")
        self.column = column


class Converter:
    def __init__(self, kind: Any) -> None:
        self._kind = kind
        info = inspect.type_info(kind)
        has_fields = isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType)
        self._fields: tuple[inspect.Field, ...] = getattr(info, "fields", ()) if has_fields else ()
        self._columns = lru_cache(64)(self._match_columns)

    def convert(self, record: Any, row: int | None, spellings: Mapping[str, Spelling] | None) -> Any:
        """`spellings` is None for a record that did not come from a file."""
        columns: dict[str, str] = {}
        if self._fields and isinstance(record, dict):
            columns, cells, record = self._columns(tuple(record)), record, {}
            if cells and not columns and spellings is not None:
                wanted = ", ".join(field.encode_name for field in self._fields)
                raise InvalidInput(
                    row, None, f"it has none of the columns {wanted}, only {', '.join(map(str, cells))[:300]}"
                )
            for field in self._fields:
                column = columns.get(field.encode_name)
                if column is None:
                    if field.required:
                        listed = ", ".join(map(str, cells))[:300]
                        raise InvalidInput(row, field.encode_name, f"there is no such column, only {listed}")
                    continue
                spelling = _TYPED_IN if spellings is None else spellings.get(column, Spelling())
                try:
                    value = _read(cells[column], field, spelling, from_file=spellings is not None)
                except ValueError as error:
                    raise InvalidInput(row, column, f"{str(cells[column])[:100]!r} {error}") from None
                if value is not msgspec.NODEFAULT:
                    record[field.encode_name] = value
        try:
            return msgspec.convert(record, self._kind, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$.")
            name = path.rstrip("`")
            raise InvalidInput(row, columns.get(name, name) or None, problem) from None

    def _match_columns(self, names: tuple[Any, ...]) -> dict[str, str]:
        matched = {}
        for field in self._fields:
            wanted = {_simplified(field.name), _simplified(field.encode_name)}
            alike = [name for name in names if name == field.encode_name] or [
                n for n in names if _simplified(n) in wanted
            ]
            if len(alike) > 1:
                raise InvalidInput(None, field.name, f"it could be {alike[0]!r} or {alike[1]!r}; rename one")
            if alike:
                matched[field.encode_name] = alike[0]
        return matched


def _simplified(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def _read(cell: Any, field: inspect.Field, spelling: Spelling, *, from_file: bool) -> Any:
    kinds = [_bare(kind) for kind in getattr(_bare(field.type), "types", [field.type])]
    is_optional = any(isinstance(kind, inspect.NoneType) for kind in kinds)
    kind = next((k for k in kinds if isinstance(k, inspect.StrType)), None) or kinds[0]
    if isinstance(kind, inspect.NoneType):
        kind = kinds[-1]
    if not isinstance(cell, str):
        return _read_typed(cell, kind)
    text = cell.strip()
    if isinstance(kind, inspect.StrType | inspect.AnyType):
        return cell if not from_file else None if is_optional and not text else text
    if isinstance(kind, inspect.EnumType | inspect.LiteralType):
        choices = (
            [m.value for m in kind.cls if isinstance(m, Enum)] if isinstance(kind, inspect.EnumType) else kind.values
        )
        matches = [c for c in choices if c == text] or [c for c in choices if str(c).casefold() == text.casefold()]
        if len(matches) == 1:
            return matches[0]
        if text.lower() not in _NOTHING:
            raise ValueError(f"is not one of {', '.join(map(str, choices))}")
    if not text and not field.required:
        return msgspec.NODEFAULT
    if is_optional and text.lower() in _NOTHING:
        return None
    if not text:
        raise ValueError("is empty, and a value is needed")
    return _read_text(text, kind, spelling)


def _read_text(text: str, kind: inspect.Type, spelling: Spelling) -> Any:
    match kind:
        case inspect.IntType():
            if re.fullmatch(r"[-+]?\d(\.\d+)?[eE]\+?\d+", text):
                raise ValueError("has lost digits to scientific notation; format the column as text and save again")
            number = read_number(text, spelling)
            if number != number.to_integral_value():
                raise ValueError("is not a whole number")
            return int(number)
        case inspect.FloatType():
            return float(read_number(text, spelling))
        case inspect.DecimalType():
            return read_number(text, spelling)
        case inspect.BoolType():
            if text.lower() not in _TRUTHS:
                raise ValueError("is not true or false, yes or no, 1 or 0")
            return _TRUTHS[text.lower()]
        case inspect.DateType() | inspect.DateTimeType():
            return _read_typed(read_moment(text, spelling), kind)
        case inspect.TimeType():
            return read_time(text)
    return text


def _read_typed(cell: Any, kind: inspect.Type) -> Any:
    """Bridge the types that a sheet or a database has to the one that the field asks for."""
    match kind, cell:
        case inspect.DateType(), datetime():
            if cell.time() != time():
                raise ValueError("has a time of day, and only a date is wanted")
            return cell.date()
        case inspect.DateTimeType(), date() if not isinstance(cell, datetime):
            return datetime.combine(cell, time())
        case inspect.StrType(), int() | float() | Decimal() | date() if not isinstance(cell, bool):
            return str(cell)
        case inspect.FloatType(), Decimal():
            return float(cell)
        case inspect.IntType(), Decimal() if cell.is_finite() and cell == cell.to_integral_value():
            return int(cell)
    return cell


def _bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind
