"""Telling which answers and errors mean "try later"."""

import math
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx2

from batchwright.authoring.errors import Retry
from batchwright.worker.failures import clean
from batchwright.worker.protocol import Rebuff

UNREACHED = (httpx2.ConnectError, httpx2.ConnectTimeout)
_BROKEN = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout)


class Rebuffed(Retry):
    def __init__(self, rebuff: Rebuff) -> None:
        super().__init__(rebuff.detail, after=rebuff.after_s)
        self.rebuff = rebuff


def check_response(response: httpx2.Response) -> None:
    if response.status_code in (429, 503):
        host, after_s = _host(response.request), _retry_after(response.headers.get("retry-after", ""))
        detail = f"It answered {response.status_code} {response.reason_phrase}."
        raise Rebuffed(Rebuff(host, detail, after_s, is_for_all=after_s is not None or response.status_code == 429))


def rebuff_of(error: BaseException) -> Rebuff | None:
    """For what job code raised, or did not catch."""
    if isinstance(error, BaseExceptionGroup):
        rebuffs = [rebuff_of(each) for each in error.exceptions]
        return rebuffs[0] if all(rebuffs) else None
    if isinstance(error, Rebuffed):
        return error.rebuff
    if isinstance(error, Retry):
        return Rebuff("what it depends on", clean(str(error)), _sane(error.after))
    if isinstance(error, _BROKEN) and getattr(error, "_request", None):
        return Rebuff(_host(error.request), clean(f"It cannot be reached: {error or type(error).__name__}."))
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
