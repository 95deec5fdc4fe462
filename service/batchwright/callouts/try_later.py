"""Telling which answers and errors mean "try later"."""

import math
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from batchwright.authoring.errors import Retry
from batchwright.logs import clean
from batchwright.protocol.report import TryLater

UNREACHED = (httpx2.ConnectError, httpx2.ConnectTimeout)
_BROKEN = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)


class TryLaterError(Retry):
    def __init__(self, reason: TryLater) -> None:
        super().__init__(reason.detail, after=reason.after_s)
        self.reason = reason


def check_response(response: httpx2.Response) -> None:
    if response.status_code in (429, 503):
        host, after_s = _host(response.request), _retry_after(response.headers.get("retry-after", ""))
        detail = f"It answered {response.status_code} {response.reason_phrase}."
        raise TryLaterError(
            TryLater(host, detail, after_s, is_for_all=after_s is not None or response.status_code == 429)
        )


def try_later_of(error: BaseException) -> TryLater | None:
    """Return why to try later, if that is what an error that job code raised or did not catch means."""
    if isinstance(error, BaseExceptionGroup):
        reasons = [try_later_of(each) for each in error.exceptions]
        return reasons[0] if all(reasons) else None
    if isinstance(error, TryLaterError):
        return error.reason
    if isinstance(error, Retry):
        return TryLater("what it depends on", clean(str(error)), _sane(error.after))
    if isinstance(error, _BROKEN) and getattr(error, "_request", None):
        return TryLater(_host(error.request), clean(f"It cannot be reached: {error or type(error).__name__}."))
    return None


def _host(request: httpx2.Request) -> str:
    return request.url.netloc.decode()


def _retry_after(text: str) -> float | None:
    try:
        return _sane(
            float(text) if text[:1].isdigit() else (parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()
        )
    except (ValueError, TypeError):
        return None


def _sane(seconds: float | None) -> float | None:
    return max(seconds, 0) if seconds is not None and math.isfinite(seconds) else None
