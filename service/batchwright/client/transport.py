"""Sends HTTP requests to a service, decodes its answers and refusals, and retries where that is safe."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx2
import msgspec

from batchwright.protocol.formats import format_of_file
from batchwright.protocol.http import Problem
from batchwright.refusal import Invalid, Refusal, Unavailable, refusal_of
from batchwright_projections.views.types import Listing

T = TypeVar("T")

_TRANSIENT_STATUSES = (502, 503, 504)
_STREAM_TIMEOUT_S = 60  # The service sends four keep-alives in this time.


class Unreachable(Unavailable):
    """The service did not answer."""

    code = "unreachable"


class Transport:
    def __init__(self, url: str, token: str, timeout_s: float, retry_s: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise Invalid(f"A service's URL looks like http://127.0.0.1:8420, not {url!r}.")
        self.url, self.timeout_s, self.retry_s = url, timeout_s, retry_s
        self._http = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token.strip()}"},
            verify=url.startswith("https"),  # Loading certificates takes longer than most commands do.
            # A proxy from the environment must not be used for this machine.
            trust_env=httpx2.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def close(self) -> None:
        self._http.close()

    def call(self, kind: type[T], method: str, path: str, body: Any = None, **options: Any) -> T:
        """Send a request, and decode its JSON response as `kind`."""
        with closing(self.open(method, path, body, **options)) as response:
            return msgspec.json.decode(response.content or b"null", type=kind)

    def pages(self, kind: type[T], path: str, **params: Any) -> Iterator[T]:
        """Yield the items of a listing, fetching one page after another."""
        while True:
            page = self.call(Listing[kind], "GET", path, params=params)  # type: ignore[valid-type]
            yield from page.items
            if page.next is None:
                return
            params["after"] = page.next

    def download(self, path: str, target: IO[bytes], **params: Any) -> None:
        with closing(self.open("GET", path, params=params, stream=True, timeout_s=None)) as response:
            try:
                target.writelines(response.iter_bytes())
            except httpx2.TransportError as error:
                raise Unreachable(f"The download from {self.url} was cut short: {error}.") from None

    def events(self, path: str, **params: Any) -> Iterator[str]:
        """Yield the data of each server-sent event. If the stream ends, reconnect and go on after the last event."""
        headers: dict[str, str] = {}
        while True:
            response = self.open("GET", path, params=params, headers=headers, stream=True, timeout_s=_STREAM_TIMEOUT_S)
            with closing(response):
                if response.status_code == 204:
                    return
                try:
                    for event in httpx2.EventSource(response, max_event_size=None):
                        if event.data:
                            headers["Last-Event-ID"] = event.id
                            yield event.data
                except httpx2.TransportError:
                    pass
            time.sleep(0.1)

    def open(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        timeout_s: float | None = 0,
    ) -> httpx2.Response:
        """Send a request and return its successful response, or raise its refusal.

        A `body` that is a Path is sent as a file, and any other as JSON. `timeout_s` is added to the usual time-out,
        and None means no limit.
        """
        query = {name: msgspec.to_builtins(value) for name, value in (params or {}).items() if value is not None}
        all_headers = {
            "Content-Type": format_of_file(body) if isinstance(body, Path) else "application/json",
            **(headers or {}),
        }
        timeout = httpx2.Timeout(None if timeout_s is None else self.timeout_s + timeout_s, connect=self.timeout_s)
        can_repeat = method == "GET" or "Idempotency-Key" in all_headers
        deadline, pause_s = time.monotonic() + self.retry_s, 0.05
        while True:
            try:
                with _content(body) as content:
                    request = self._http.build_request(
                        method, path, params=query, headers=all_headers, content=content, timeout=timeout
                    )
                    response = self._http.send(request, stream=stream)
                    if response.is_success:
                        return response
                    refusal = self._read_refusal(response)
                is_transient = can_repeat and response.status_code in _TRANSIENT_STATUSES
            except httpx2.TransportError as error:
                refusal = Unreachable(f"The service at {self.url} does not answer: {error or type(error).__name__}.")
                is_transient = can_repeat or isinstance(error, httpx2.ConnectError)
            if not is_transient or time.monotonic() + pause_s > deadline:
                raise refusal
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 1)

    def _read_refusal(self, response: httpx2.Response) -> Refusal:
        with closing(response):
            try:
                problem = msgspec.json.decode(response.read(), type=Problem)
            except msgspec.DecodeError:
                return Unreachable(f"{self.url} answered {response.status_code}, and not as Batchwright does.")
        return refusal_of(problem.status, problem.code, problem.detail)


def _content(body: Any) -> AbstractContextManager[Any]:
    if isinstance(body, Path):
        return body.open("rb")
    return nullcontext(None if body is None else msgspec.json.encode(body))
