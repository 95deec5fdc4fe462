"""The answers that a transaction has had, which are given again if Batchwright itself runs it again."""

from collections.abc import Hashable

import httpx2

from batchwright import bounds
from batchwright.callouts.try_later import SAFE_METHODS, TryLaterError, was_turned_away

_KEPT_BYTES = 32 * bounds.MB
_TRIES_IN_PLACE = 4
_USUAL_WAIT_S = 0.5
_LONGEST_WAIT_S = 5


class Answers:
    """The responses to one transaction's calls, so that restarting it after a conflict repeats no call."""

    def __init__(self, *, is_batch: bool = False) -> None:
        self._is_batch = is_batch
        self._earlier: dict[Hashable, httpx2.Response] = {}
        self._current: dict[Hashable, httpx2.Response | None] = {}
        self._bytes = 0

    def run_again(self) -> None:
        """Begin a run of the transaction, in which the responses so far can be replayed."""
        self._earlier |= {key: response for key, response in self._current.items() if response}
        self._current, self._bytes = {}, 0

    def replay(self, request: httpx2.Request) -> httpx2.Response | None:
        """Return an earlier run's response to this request, or None if the request must be sent."""
        if self._earlier and (response := self._earlier.pop(_key_of(request), None)):
            self.keep(request, response)
            return response
        if request.method not in SAFE_METHODS:
            # A new call may change what later ones would answer. In a batch, other writes are for other records.
            kept = self._earlier.items() if self._is_batch else ()
            self._earlier = {key: answer for key, answer in kept if answer.request.method not in SAFE_METHODS}
        return None

    def keep(self, request: httpx2.Request, response: httpx2.Response) -> None:
        """Keep an answer, unless the same call was made twice: nothing would say whose answer is whose."""
        try:
            self._bytes += len(response.content) + len(request.content)
        except httpx2.StreamError:
            return
        if self._bytes <= _KEPT_BYTES:
            key = _key_of(request)
            self._current[key] = None if key in self._current else response

    def wait_in_place(self, request: httpx2.Request, error: TryLaterError, tries: int) -> float | None:
        """Return how long to wait before sending the call again, or None if the transaction should try later.

        A short wait is worth it once the transaction has made other calls, since trying later would repeat those.
        """
        wait_s = _USUAL_WAIT_S * tries if error.reason.after_s is None else error.reason.after_s
        is_worth_it = self._current and error.reason.is_for_all and was_turned_away(error)
        if not isinstance(request.stream, httpx2.ByteStream):  # A streamed body can be sent only once.
            return None
        return wait_s if is_worth_it and tries < _TRIES_IN_PLACE and wait_s <= _LONGEST_WAIT_S else None


def _key_of(request: httpx2.Request) -> Hashable:
    """Return what identifies a request. Cookies are left out, since the first run's responses have changed them."""
    if not isinstance(request.stream, httpx2.ByteStream):
        return object()
    headers = tuple(pair for pair in request.headers.multi_items() if pair[0] != "cookie")
    return request.method, str(request.url), headers, request.content
