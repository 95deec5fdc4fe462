"""A worker thread runs job code, with an event loop of its own so that methods may be `def` or `async def`.

A RequestJob with `concurrency` has several worker threads. Since each has its own loop, one request may block on the
database while another awaits a reply.
"""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from types import FrameType
from typing import Any, Self

import httpx2

from batchwright import forks
from batchwright.authoring.errors import Retry
from batchwright.authoring.jobs import Job
from batchwright.callouts.answers import Answers
from batchwright.callouts.tls import ssl_context
from batchwright.callouts.try_later import TryLaterError, check_error, check_response, check_wrapped, noting_redirects
from batchwright.worker.background import Background
from batchwright.worker.caches import Caches
from batchwright.worker.importer import is_installed

_TIMEOUT = httpx2.Timeout(30, connect=10)

Guard = Callable[[httpx2.Request], Any]  # A guard returns a context manager that spans one callout.


class WorkerThread:
    def __init__(self, cls: type[Job]) -> None:
        self.guard: Guard | None = None
        self._package = cls.__module__.partition(".")[0]
        self.background = Background(self._package)
        self.answers, self.caches = Answers(), Caches()
        self.retry_on = cls.retry_on
        self._forks = forks.depth
        self._runner = asyncio.Runner()

    def call(self, method: Callable[..., Any], *args: Any, waits: bool = True) -> Any:
        """Run a method of job code to its end. If `waits`, also wait for the tasks and threads that it started."""
        try:
            result = method(*args)
            if result is not None and inspect.iscoroutine(result):
                result = self.wait_for(result)
            if self.background.started and waits and self._forks == forks.depth:
                self.background.finish(self._loop)
            return result
        except BaseException as error:
            self.abandon_background()
            check_wrapped(error, self._is_library)
            check_error(error, self.retry_on)
            raise
        finally:
            if self._forks != forks.depth:  # Job code forked, and the child must not commit or report too.
                os._exit(0)

    def _is_library(self, frame: FrameType) -> bool:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package not in (self._package, "batchwright") and is_installed(frame.f_code.co_filename)

    def abandon_background(self) -> None:
        if self.background.started and self._forks == forks.depth:
            self.background.abandon(self._loop)

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return self._loop().run_until_complete(coroutine)

    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = self._runner.get_loop()
        loop.set_task_factory(self.background.create_task)
        return loop

    @cached_property
    def http(self) -> httpx2.Client:
        return _Client(self)

    @cached_property
    def async_http(self) -> httpx2.AsyncClient:
        return _AsyncClient(self)

    @contextmanager
    def callout(self, request: httpx2.Request) -> Iterator[None]:
        """Wrap one HTTP call in the current transaction's guard, if there is one."""
        if self.guard is None:
            yield
            return
        with self.guard(request):
            yield

    def close(self) -> None:
        if "http" in vars(self):
            httpx2.Client.close(self.http)
        if "async_http" in vars(self):
            self.wait_for(httpx2.AsyncClient.aclose(self.async_http))
        self._runner.close()


class _Client(httpx2.Client):
    def __init__(self, worker_thread: WorkerThread) -> None:
        super().__init__(timeout=_TIMEOUT, verify=ssl_context())
        self._worker_thread = worker_thread

    def close(self) -> None:
        """Stay open for the thread's later requests, since an SDK closes the client that it was given."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object = None, exc_value: object = None, traceback: object = None) -> None:
        self.close()

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        answers, tries = self._worker_thread.answers, count(1)
        response = answers.replay(request)
        while response is None:
            try:
                answers.keep(request, response := self._send(request, **options))
            except TryLaterError as error:
                if (wait_s := answers.wait_in_place(request, error, next(tries))) is None:
                    raise
                time.sleep(wait_s)
        return response

    def _send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        with self._worker_thread.callout(request), noting_redirects(request):
            response = super().send(request, **options)
            try:
                check_response(response, self._worker_thread.retry_on)
            except Retry:
                response.close()
                raise
            return response


class _AsyncClient(httpx2.AsyncClient):
    def __init__(self, worker_thread: WorkerThread) -> None:
        super().__init__(timeout=_TIMEOUT, verify=ssl_context())
        self._worker_thread = worker_thread

    async def aclose(self) -> None:
        """Stay open for the thread's later requests, since an SDK closes the client that it was given."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, exc_type: object = None, exc_value: object = None, traceback: object = None) -> None:
        await self.aclose()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        answers, tries = self._worker_thread.answers, count(1)
        response = answers.replay(request)
        while response is None:
            try:
                answers.keep(request, response := await self._send(request, **options))
            except TryLaterError as error:
                if (wait_s := answers.wait_in_place(request, error, next(tries))) is None:
                    raise
                await asyncio.sleep(wait_s)
        return response

    async def _send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        with self._worker_thread.callout(request), noting_redirects(request):
            response = await super().send(request, **options)
            try:
                check_response(response, self._worker_thread.retry_on)
            except Retry:
                await response.aclose()
                raise
            return response
