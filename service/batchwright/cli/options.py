"""The flags for job options, which are generated from `Options`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import make_dataclass
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin

from cyclopts import Parameter

from batchwright.refusal import Invalid
from batchwright_events.options import DeclaredOption, IsolationLevel, declared_options
from batchwright_projections.job_ids import full_id

T = TypeVar("T")

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def with_option_flags(*, for_change: bool = False, without: tuple[str, ...] = ()) -> Callable[[type[T]], type[T]]:
    """Return a decorator that extends a dataclass of flags with one flag for each job option.

    With `for_change`, the help shows no defaults. Every flag is None unless it is given, so that it does not override
    what the job or its class has set.
    """
    options = [option for option in declared_options() if option.name not in without]
    flags = [(option.name, _flag_annotation(option, show_default=not for_change), None) for option in options]

    def extend(cls: type[T]) -> type[T]:
        extended = make_dataclass(cls.__name__, flags, bases=(cls,), frozen=True, kw_only=True)
        # Python 3.11 puts the class in the module `types`, and cyclopts makes no flags of a standard library class.
        extended.__module__ = cls.__module__
        return extended

    return extend


def parse_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given flags with each text form, such as the time limit "2h", turned into what the API takes."""
    return {name: _TEXT_FORMS[name].parse(value) if name in _TEXT_FORMS else value for name, value in given.items()}


def _flag_annotation(option: DeclaredOption, *, show_default: bool) -> Any:
    sentences = [option.description]
    if text_form := _TEXT_FORMS.get(option.name):
        sentences.append(text_form.help)
    if show_default and option.default is not None and option.default is not False:
        sentences.append(f"Default: {option.default}")
    value_type = str if text_form else _plain_type(option)
    return Annotated[value_type | None, Parameter(help=" ".join(sentences).strip(), show_default=False)]


def _plain_type(option: DeclaredOption) -> type:
    """Return the option's type without its constraints and `| None`. It must be bool, int, float or str."""
    types = _member_types(option.annotation) - {NoneType}
    for plain in (bool, int, float, str):
        if types == {plain}:
            return plain
    raise TypeError(f"Options.{option.name} is not a bool, int, float or str. Add its text form to _TEXT_FORMS.")


def _member_types(annotation: Any) -> set[Any]:
    if get_origin(annotation) is Annotated:
        return _member_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return {each for member in get_args(annotation) for each in _member_types(member)}
    return {annotation}


def _or_none(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.lower() == "none" else parse(text)


def _parse_time(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        raise Invalid(f"{text!r} is not a time. Write it like 2027-01-31T22:00, with an offset or without.") from None


def _parse_rate_limit(text: str) -> float | str | None:
    if re.fullmatch(r"\d*\.?\d+", text):
        return float(text)
    return None if text.lower() == "none" else text


def _parse_time_limit(text: str) -> dict[str, Any]:
    if text.lower() == "none":
        return {"type": "None"}
    if length := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|)", text.lower()):
        return {"type": "Fixed", "seconds": float(length[1]) * _SECONDS_PER_UNIT[length[2]]}
    if window := re.fullmatch(r"(\d\d?:\d\d) ?- ?(\d\d?:\d\d)(?: (\S+))?", text):
        return {"type": "Window", "from": window[1], "to": window[2], "timezone": window[3]}
    if re.match(r"\d{4}-", text):
        return {"type": "Until", "at": _parse_time(text)}
    raise Invalid(f"{text!r} is not a time limit. Write 90s, 30m, 2h, 2027-01-31T06:00, 22:00-06:00 or none.")


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise Invalid(f"{text!r} is not a whole number, or none.")
    return int(text)


def _parse_batch_size(text: str) -> int | str:
    if not (text.isdecimal() or text.lower() == "auto"):
        raise Invalid(f"{text!r} is not a batch size. Write a whole number, or auto.")
    return int(text) if text.isdecimal() else "auto"


def _parse_seconds(text: str) -> float | None:
    if not re.fullmatch(r"\d*\.?\d+|none", text.lower()):
        raise Invalid(f"{text!r} is not a number of seconds, or none.")
    return None if text.lower() == "none" else float(text)


def _parse_isolation_level(text: str) -> str:
    if (level := re.sub("[-_]", " ", text.lower())) not in get_args(IsolationLevel):
        raise Invalid(f"{text!r} is not an isolation level. Write read-committed, repeatable-read or none.")
    return level


def _parse_budget(text: str) -> dict[str, str] | None:
    if text.lower() == "none":
        return None
    pairs = [re.fullmatch(r"\s*([^=]*[^=\s])\s*=\s*(\d*\.?\d+)\s*", pair) for pair in text.split(",")]
    if not all(pairs):
        raise Invalid(f"{text!r} is not a budget. Write usd=100, or usd=9.50,tokens=20000, or none.")
    return {pair[1]: pair[2] for pair in pairs if pair}


class _TextForm(NamedTuple):
    """How an option is written on the command line, where that differs from its JSON value."""

    parse: Callable[[str], Any]
    help: str = ""


_TEXT_FORMS = {
    "scheduled_at": _TextForm(_or_none(_parse_time), "Write it as 2027-01-31T22:00, or none."),
    "lock": _TextForm(_or_none(str), "Write none for no lock."),
    "pause_after": _TextForm(_or_none(_parse_count), "Write none for no pause."),
    "max_failures": _TextForm(_or_none(_parse_count), "Write none for no limit."),
    "batch_size": _TextForm(_parse_batch_size),
    "isolation_level": _TextForm(_or_none(_parse_isolation_level), "Write read-committed, repeatable-read or none."),
    "max_lag_s": _TextForm(_parse_seconds, "Write none for no limit."),
    "budget": _TextForm(_parse_budget, "Write usd=100, with commas between several, or none."),
    "after": _TextForm(_or_none(full_id), "Write JOB-000001, just 1, or none."),
    "rate_limit": _TextForm(_parse_rate_limit, "Write none for no limit."),
    "time_limit": _TextForm(
        _parse_time_limit,
        "Write a length (90s, 30m, 2h), a moment (2027-01-31T06:00), a daily window (22:00-06:00) or none.",
    ),
}
