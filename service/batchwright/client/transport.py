"""Sends HTTP requests to a service, decodes its answers and refusals, and retries where that is safe."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from typing import Any, TypeVar, cast

import httpx2
import msgspec

from batchwright.client.calls import Call, Events, Pages, Plan
from batchwright.client.uploads import FileBody
from batchwright.protocol.http import Problem
from batchwright.refusal import Invalid, Refusal, Unavailable, refusal_of
from batchwright_events import values

T = TypeVar("T")

_TRANSIENT_STATUSES = (502, 503, 504)
RECONNECT_PAUSE_S = 0.1


class Unreachable(Unavailable):
    """The service did not answer."""

    code = "unreachable"


class Endpoint:
    """A service's address, and the rules for calling it, which do not depend on whether the client blocks."""

    def __init__(self, url: str, token: str, timeout_s: float, retry_s: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise Invalid(f"A service's URL looks like http://127.0.0.1:8420, not {url!r}.")
        self.url, self.timeout_s, self.retry_s = url, timeout_s, retry_s
        self.client_options: dict[str, Any] = {
            "base_url": url,
            "headers": {"Authorization": f"Bearer {token.strip()}"},
            "verify": url.startswith("https"),  # Loading certificates takes longer than most commands do.
            # A proxy from the environment must not be used for this machine.
            "trust_env": httpx2.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        }

    def request_options(self, call: Call) -> dict[str, Any]:
        """Return what the HTTP library needs to build the request, except its content."""
        headers = call.body.headers() if isinstance(call.body, FileBody) else {"Content-Type": "application/json"}
        timeout_s = None if call.timeout_s is None else self.timeout_s + call.timeout_s
        return {
            "method": call.method,
            "url": call.path,
            "params": {name: msgspec.to_builtins(value) for name, value in call.params.items() if value is not None},
            "headers": {**headers, **call.headers},
            "timeout": httpx2.Timeout(timeout_s, connect=self.timeout_s),
        }

    def cut_short(self, error: httpx2.TransportError) -> Unreachable:
        return Unreachable(f"The download from {self.url} was cut short: {error}.")


class Retries:
    """Decides whether a call that has failed is tried again."""

    def __init__(self, endpoint: Endpoint, call: Call) -> None:
        self._url, self._deadline, self._pause_s = endpoint.url, time.monotonic() + endpoint.retry_s, 0.025
        self._can_repeat = call.method == "GET" or "Idempotency-Key" in call.headers

    def pause_after(self, failure: httpx2.Response | httpx2.TransportError) -> float:
        """Return how many seconds to wait before the next try, or raise the refusal if there is to be none."""
        if isinstance(failure, httpx2.Response):
            is_transient = self._can_repeat and failure.status_code in _TRANSIENT_STATUSES
        else:
            is_transient = self._can_repeat or isinstance(failure, httpx2.ConnectError)
        self._pause_s = min(2 * self._pause_s, 1)
        if not is_transient or time.monotonic() + self._pause_s > self._deadline:
            raise self._refusal(failure) from None
        return self._pause_s

    def _refusal(self, failure: httpx2.Response | httpx2.TransportError) -> Refusal:
        if not isinstance(failure, httpx2.Response):
            return Unreachable(f"The service at {self._url} does not answer: {str(failure) or type(failure).__name__}.")
        try:
            problem = msgspec.json.decode(failure.content, type=Problem)
        except msgspec.DecodeError:
            return Unreachable(f"{self._url} answered {failure.status_code}, and not as Batchwright does.")
        return refusal_of(problem.status, problem.code, problem.detail)


class Transport:
    """Carries out the routes' calls, and blocks meanwhile."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._http = endpoint, httpx2.Client(**endpoint.client_options)

    def close(self) -> None:
        self._http.close()

    def result(self, plan: Plan[T]) -> T:
        try:
            call = next(plan)
            while True:
                call = plan.send(self._fetch(call))
        except StopIteration as end:
            return cast(T, end.value)

    def items(self, source: Pages[T] | Events[T]) -> Iterator[T]:
        while source.has_more:
            if isinstance(source, Pages):
                yield from self.result(source.next_page())
                continue
            with closing(self._open(source.call, stream=True)) as response, suppress(httpx2.TransportError):
                if response.status_code == 204:
                    return
                for event in httpx2.EventSource(response, max_event_size=None):
                    if event.data:
                        yield source.take(event.id, event.data)
                        if not source.has_more:
                            return
            time.sleep(RECONNECT_PAUSE_S)

    def _fetch(self, call: Call) -> bytes:
        with closing(self._open(call, stream=call.target is not None)) as response:
            if call.target is None:
                return response.content
            try:
                call.target.writelines(response.iter_bytes())
            except httpx2.TransportError as error:
                raise self._endpoint.cut_short(error) from None
            return b""

    def _open(self, call: Call, *, stream: bool) -> httpx2.Response:
        """Send a request and return its successful response, or raise its refusal."""
        retries, options = Retries(self._endpoint, call), self._endpoint.request_options(call)
        while True:
            try:
                is_file = isinstance(call.body, FileBody)
                with closing(call.body.blocks()) if is_file else nullcontext(json_of(call)) as content:
                    response = self._http.send(self._http.build_request(**options, content=content), stream=stream)
                if response.is_success:
                    return response
                with closing(response):
                    response.read()
                time.sleep(retries.pause_after(response))
            except httpx2.TransportError as error:
                time.sleep(retries.pause_after(error))


def json_of(call: Call) -> bytes | None:
    return None if call.body is None else encode_json(call.body)


def encode_json(value: Any) -> bytes:
    """Encode a value to send. Refuse a dict with keys such as 1 and "1", of which the service would keep only one."""
    data = msgspec.json.encode(value, enc_hook=_plain)
    json.loads(data, object_pairs_hook=_check_distinct_keys)
    return data


def _check_distinct_keys(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Invalid(f"A dict has two keys that both become {key[:100]!r} in JSON, so one would be lost. Rename one.")


def _plain(value: Any) -> Any:
    if (plain := values.plain(value)) is value:
        raise TypeError(f"A value of type {type(value).__name__} cannot be sent as JSON.")
    return plain
