"""Telling which answers and errors mean "try later"."""

import math
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from batchwright.authoring.errors import Retry
from batchwright.logs import sanitize
from batchwright.protocol.report import TryLater

NEVER_SENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout)
_CONNECTION_ERRORS = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)


class TryLaterError(Retry):
    """The `Retry` that Batchwright itself raises when another service cannot take a call now."""

    def __init__(self, reason: TryLater) -> None:
        super().__init__(reason.detail, after=reason.after_s)
        self.reason = reason


def check_response(response: httpx2.Response) -> None:
    """Raise TryLaterError if the response has the status 429 or 503."""
    if response.status_code in (429, 503):
        host, after_s = _host(response.request), _retry_after(response.headers.get("retry-after", ""))
        detail = f"It answered {response.status_code} {response.reason_phrase}."
        raise TryLaterError(
            TryLater(host, detail, after_s, is_for_all=after_s is not None or response.status_code == 429)
        )


def try_later_of(error: BaseException) -> TryLater | None:
    """Return the reason to try later that an error from job code stands for, or None if it is a real failure."""
    if isinstance(error, BaseExceptionGroup):
        reasons = [try_later_of(each) for each in error.exceptions]
        return reasons[0] if all(reasons) else None
    if isinstance(error, TryLaterError):
        return error.reason
    if isinstance(error, Retry):
        return TryLater("what it depends on", sanitize(str(error)), _valid_wait(error.after))
    if isinstance(error, _CONNECTION_ERRORS) and getattr(error, "_request", None):
        return TryLater(_host(error.request), sanitize(f"It cannot be reached: {error or type(error).__name__}."))
    return None


def _host(request: httpx2.Request) -> str:
    return request.url.netloc.decode()


def _retry_after(text: str) -> float | None:
    """Return the seconds that a Retry-After header asks for, whether it holds a number or a date."""
    try:
        return _valid_wait(
            float(text) if text[:1].isdigit() else (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
        )
    except (ValueError, TypeError):
        return None


def _valid_wait(seconds: float | None) -> float | None:
    return max(seconds, 0) if seconds is not None and math.isfinite(seconds) else None
