"""Turning a record into the `Input` that a job declares."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, get_type_hints

import msgspec
from msgspec import inspect

from batchwright.databases.originals import is_same
from batchwright.databases.records import UNKNOWN
from batchwright.sources.column_formats import read_moment, read_number, read_time
from batchwright_events.records import ColumnFormat

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "t", "1"), True) | dict.fromkeys(("false", "no", "n", "f", "0"), False)
_NULL_WORDS = {"", "null", "none", "n/a", "na", "#n/a", "nan", "-", "\\n"}
_SCIENTIFIC = re.compile(r"[-+]?\d(\.\d+)?[eE]\+?\d+")
_FORMAT_OUTSIDE_FILES = ColumnFormat(point_is_usual=True)
_UNKNOWN_FORMAT = ColumnFormat()
_DECIMAL_POINT = ColumnFormat(decimal_mark=".")


class InvalidInput(ValueError):
    """A record that does not fit the job's Input, or a row that does not fit its header."""

    def __init__(self, row: int | None, column: str | None, problem: str) -> None:
        place = [f"{label} {value}" for label, value in (("row", row), ("column", column)) if value is not None]
        text = f"{', '.join(place)}: {problem}" if place else problem
        super().__init__(f"{text[0].upper()}{text[1:]}.")
        self.column = column


class Converter:
    """A converter of records to one `Input` type. It matches columns to fields and reads text as each field's type."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        info = inspect.type_info(kind)
        has_fields = isinstance(info, inspect.StructType | inspect.DataclassType | inspect.TypedDictType)
        self._fields = [_Field(field) for field in getattr(info, "fields", ())] if has_fields else []
        self._columns = lru_cache(64)(self._match_columns)

    def convert(self, record: Any, row: int | None, column_formats: Mapping[str, ColumnFormat] | None) -> Any:
        """Return the record as an Input, or raise InvalidInput. `column_formats` is None unless it came from a file."""
        columns: dict[str, str] = {}
        if self._fields and isinstance(record, dict):
            columns, cells, record = self._columns(tuple(record)), record, {}
            if cells and not columns and column_formats is not None:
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
                column_format = (
                    _FORMAT_OUTSIDE_FILES if column_formats is None else column_formats.get(column, _UNKNOWN_FORMAT)
                )
                try:
                    value = field.read(cells[column], column_format, from_file=column_formats is not None)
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

    def has_fields(self, names: Iterable[str]) -> bool:
        """Tell whether the names are exactly the Input's fields, by their Python names or their encoded names."""
        return set(names) in ({field.name for field in self._fields}, {field.encode_name for field in self._fields})

    def fields_named(self, headers: Iterable[str]) -> set[str]:
        """Return the names of the fields that columns with these headers would fill."""
        simplified = set(map(_simplified, headers))
        return {field.name for field in self._fields if field.headers & simplified}

    def is_satisfied_by(self, headers: Iterable[str]) -> bool:
        """Tell whether columns with these headers would fill every required field."""
        return {field.name for field in self._fields if field.required} <= self.fields_named(headers)

    def reads(self, header: str) -> bool:
        """Tell whether a column is part of the Input. One without fields, such as a dict, takes every column."""
        return not self._fields or bool(self.fields_named([header]))

    def is_as_converted(self, name: str, value: Any, read: Any) -> bool:
        """Tell whether the field's `value` is just what converting `read`, the value from the database, would give."""
        field = next(field for field in self._fields if name in (field.name, field.encode_name))
        if read is UNKNOWN:
            return value is None and not field.required
        try:
            cell = field.read(read, _FORMAT_OUTSIDE_FILES, from_file=False)
            converted = (
                field.default
                if cell is msgspec.NODEFAULT
                else msgspec.convert(cell, self._annotations[field.name], strict=False)
            )
        except ValueError:
            return False
        return is_same(value, converted)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return get_type_hints(self._kind)

    def _match_columns(self, names: tuple[Any, ...]) -> dict[str, str]:
        """Return the column for each field. Without an exact match, case, spaces and punctuation are ignored."""
        matched = {}
        for field in self._fields:
            exact = [name for name in names if name == field.encode_name]
            alike = exact or [name for name in names if _simplified(name) in field.headers]
            if len(alike) > 1:
                raise InvalidInput(None, field.name, f"it could be {alike[0]!r} or {alike[1]!r}; rename one")
            if alike:
                matched[field.encode_name] = alike[0]
        return matched


def _simplified(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


class _Field:
    """One field of an Input. Its type is inspected once here, and not again for every row."""

    def __init__(self, field: inspect.Field) -> None:
        self.name, self.encode_name, self.required = field.name, field.encode_name, field.required
        self.default = field.default
        self.headers = {_simplified(field.name), _simplified(field.encode_name)}
        kinds = [_without_metadata(kind) for kind in getattr(_without_metadata(field.type), "types", [field.type])]
        filled = [kind for kind in kinds if not isinstance(kind, inspect.NoneType)] or kinds
        self._is_optional = len(filled) < len(kinds)
        self._kind = kind = next((kind for kind in filled if isinstance(kind, inspect.StrType)), filled[0])
        self._is_text = isinstance(kind, inspect.StrType | inspect.AnyType)
        self._choices: list[Any] = list(kind.values) if isinstance(kind, inspect.LiteralType) else []
        if isinstance(kind, inspect.EnumType):
            self._choices = [member.value for member in kind.cls if isinstance(member, Enum)]
        self._read_text = _TEXT_READERS.get(type(kind))

    def read(self, cell: Any, column_format: ColumnFormat, *, from_file: bool) -> Any:
        """Return the cell's value for this field, or NODEFAULT if the field should take its default."""
        if not isinstance(cell, str):
            return _read_typed(cell, self._kind)
        text = cell.strip()
        if self._is_text and (not from_file or (column_format.keeps_spaces and cell)):
            return cell
        if self._is_text:
            return None if self._is_optional and not text else text
        if choices := self._choices:
            matches = [c for c in choices if c == text] or [c for c in choices if str(c).casefold() == text.casefold()]
            if len(matches) == 1:
                return matches[0]
            if text.lower() not in _NULL_WORDS:
                raise ValueError(f"is not one of {', '.join(map(str, choices))}")
        if not text and not self.required:
            return msgspec.NODEFAULT
        if self._is_optional and text.lower() in _NULL_WORDS:
            return None
        if not text:
            raise ValueError("is empty, and a value is needed")
        return self._read_text(text, column_format) if self._read_text else text


def _read_int(text: str, column_format: ColumnFormat) -> int:
    if _SCIENTIFIC.fullmatch(text):
        raise ValueError("has lost digits to scientific notation; format the column as text and save again")
    if column_format.point_is_usual and "," in text:
        # A whole number has no decimal comma, so in a file that shows none, "12,426" has grouped thousands.
        column_format = _DECIMAL_POINT
    number = read_number(text, column_format)
    if number != number.to_integral_value():
        raise ValueError("is not a whole number")
    return int(number)


def _read_bool(text: str, column_format: ColumnFormat) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("is not true or false, yes or no, 1 or 0")
    return _BOOLEANS[text.lower()]


def _day_of(moment: datetime) -> date:
    if moment.time() != time():
        raise ValueError("has a time of day, and only a date is wanted")
    return moment.date()


_TEXT_READERS: dict[type, Callable[[str, ColumnFormat], Any]] = {
    inspect.IntType: _read_int,
    inspect.FloatType: lambda text, column_format: float(read_number(text, column_format)),
    inspect.DecimalType: read_number,
    inspect.BoolType: _read_bool,
    inspect.DateType: lambda text, column_format: _day_of(read_moment(text, column_format)),
    inspect.DateTimeType: read_moment,
    inspect.TimeType: lambda text, column_format: read_time(text),
}


def _read_typed(cell: Any, kind: inspect.Type) -> Any:
    """Convert a cell that is not text, from a sheet or a database, to the type that the field asks for."""
    match kind, cell:
        case inspect.DateType(), datetime():
            return _day_of(cell)
        case inspect.DateTimeType(), date() if not isinstance(cell, datetime):
            return datetime.combine(cell, time())
        case inspect.StrType(), int() | float() | Decimal() | date() if not isinstance(cell, bool):
            return str(cell)
        case inspect.FloatType(), Decimal():
            return float(cell)
        case inspect.IntType(), Decimal() if cell.is_finite() and cell == cell.to_integral_value():
            return int(cell)
    return cell


def _without_metadata(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind
