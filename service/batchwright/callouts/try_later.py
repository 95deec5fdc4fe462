"""Telling which answers and errors mean "try later"."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from types import FrameType
from typing import Any

import httpx2

from batchwright.authoring.errors import Conflict, LimitExceeded, Retry, Skip, UsageError
from batchwright.authoring.jobs import RetryOn
from batchwright.protocol.report import UNNAMED_DEPENDENCY, TryLater
from batchwright.redaction import sanitize

_NEVER_SENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout)
_CONNECTION_ERRORS = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)
SAFE_METHODS = ("GET", "HEAD")
_TRY_LATER_STATUSES = (429, 502, 503, 504)
_TURNED_AWAY = (403, 429, 503)  # With any other status, the other side may have acted on the call.
_OUR_ERRORS = (Skip, UsageError, LimitExceeded, Conflict, MemoryError)
_FOLLOWS_A_CALL = "batchwright_follows_a_call"


class TryLaterError(Retry):
    """The `Retry` that Batchwright itself raises when another service cannot take a call now."""

    def __init__(self, reason: TryLater, *, may_have_acted: bool = False) -> None:
        super().__init__(reason.detail, after=reason.after_s)
        self.reason, self.may_have_acted = reason, may_have_acted


def check_response(response: httpx2.Response, retry_on: RetryOn = ()) -> None:
    """Raise TryLaterError if the response's status says to try later, or it is an error that says when."""
    status, request = response.status_code, response.request
    after_s = _retry_after(response.headers) if response.is_error else None
    if status in _TRY_LATER_STATUSES or status in retry_on or after_s is not None:
        detail = f"It answered {status} {response.reason_phrase}."
        acted_on = [each.request for each in response.history] + ([] if status in _TURNED_AWAY else [request])
        raise TryLaterError(
            TryLater(_host(request), detail, after_s, is_for_all=after_s is not None or status == 429),
            may_have_acted=any(each.method not in SAFE_METHODS for each in acted_on),
        )


def check_error(error: BaseException, retry_on: RetryOn) -> None:
    """Raise TryLaterError in place of an error that the job lists in `retry_on`."""
    classes = tuple(each for each in retry_on if isinstance(each, type))
    if isinstance(error, ExceptionGroup) and error.split(classes)[1] is None:
        check_error(error.exceptions[0], retry_on)
    if isinstance(error, classes) and not isinstance(error, _OUR_ERRORS) and try_later_of(error) is None:
        # Clients keep the answer's headers on the error itself, or on its response.
        after_s = _retry_after(
            getattr(getattr(error, "response", None), "headers", None) or getattr(error, "headers", None)
        )
        detail = sanitize(f"It raised {type(error).__name__}: {error}")
        raise TryLaterError(TryLater(UNNAMED_DEPENDENCY, detail, after_s, is_for_all=after_s is not None)) from error


def check_wrapped(error: BaseException, is_library: Callable[[FrameType], bool]) -> None:
    """Raise TryLaterError in place of an error that a library has wrapped around a connection error.

    Job code that does the wrapping itself has chosen to fail.
    """

    def reason_within(outer: BaseException) -> TryLater | None:
        if isinstance(outer, BaseExceptionGroup):
            reasons = [try_later_of(each) or reason_within(each) for each in outer.exceptions]
            return reasons[0] if all(reasons) else None
        cause = outer.__cause__
        # The first frame of a traceback is the one that caught the error.
        if cause and cause.__traceback__ and is_library(cause.__traceback__.tb_frame):
            return try_later_of(cause)
        return None

    if try_later_of(error) is None and (reason := reason_within(error)):
        raise TryLaterError(reason) from error


@contextmanager
def noting_redirects(request: httpx2.Request) -> Iterator[None]:
    """Wrap the sending of a request. If it is a later hop that cannot connect, the first may have had an effect."""
    try:
        yield
    except _NEVER_SENT_ERRORS as error:
        if request.method not in SAFE_METHODS and getattr(error, "_request", None) is not request:
            setattr(error, _FOLLOWS_A_CALL, True)
        raise


def was_turned_away(error: BaseException) -> bool:
    """Tell whether a call that ended with this error cannot have had an effect."""
    if isinstance(error, TryLaterError):
        return not error.may_have_acted
    # An SDK raises an error of its own from ours.
    return any(
        isinstance(each, _NEVER_SENT_ERRORS) and not hasattr(each, _FOLLOWS_A_CALL) for each in (error, error.__cause__)
    )


def try_later_of(error: BaseException) -> TryLater | None:
    """Return the reason to try later that an error from job code stands for, or None if it is a real failure."""
    if isinstance(error, BaseExceptionGroup):
        reasons = [try_later_of(each) for each in error.exceptions]
        return reasons[0] if all(reasons) else None
    if isinstance(error, TryLaterError):
        return error.reason
    if isinstance(error, Retry):
        return TryLater(UNNAMED_DEPENDENCY, sanitize(str(error)), _valid_wait(error.after))
    if isinstance(error, _CONNECTION_ERRORS) and getattr(error, "_request", None):
        return TryLater(_host(error.request), sanitize(f"It cannot be reached: {error or type(error).__name__}."))
    return None


def _host(request: httpx2.Request) -> str:
    return request.url.netloc.decode()


def _retry_after(given: Any) -> float | None:
    """Return the seconds that the headers ask for, as a number, as milliseconds or as a date."""
    if not hasattr(given, "items"):
        return None
    headers = {str(name).lower(): str(value).strip() for name, value in given.items()}
    with suppress(KeyError, ValueError):
        return _valid_wait(float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return _valid_wait(float(headers["retry-after"]))
    # A date is compared with the answer's own, since the other side's clock may differ from ours.
    until, now = _date_of(headers.get("retry-after")), _date_of(headers.get("date")) or datetime.now(UTC)
    return _valid_wait((until - now).total_seconds()) if until else None


def _date_of(text: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _valid_wait(seconds: float | None) -> float | None:
    return max(seconds, 0) if seconds is not None and math.isfinite(seconds) else None
