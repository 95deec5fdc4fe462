"""The tasks, futures and threads that job code starts, none of which may outlive its method.

One that did would write within the next request, or after the commit. So when a method returns, they are waited for,
and when it raises, they are cancelled. What a library starts for itself, such as a client's keep-alive, is left alone.

Python has no hook for a new thread or future, so `Thread.start` and `ThreadPoolExecutor.submit` are wrapped. The
wrappers do nothing outside job code.
"""

import asyncio
import concurrent.futures
import sys
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, wraps
from types import FrameType
from typing import Any

from batchwright.authoring.errors import UsageError
from batchwright.worker.importer import is_installed

GRACE_S = 5.0

_PASSING_ON = ("asyncio", "concurrent")
_FORGET_AFTER = 10_000

_Work = asyncio.Task[Any] | concurrent.futures.Future[Any] | threading.Thread

current: ContextVar["Background | None"] = ContextVar("background", default=None)


class Background:
    """`package` is the one that the job's class is in, which counts as job code even if it is installed."""

    def __init__(self, package: str) -> None:
        self.started: list[_Work] = []
        self._package, self._forget_at = package, _FORGET_AFTER
        _wrap_threads()

    def create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """This is the event loop's task factory."""
        task = asyncio.Task(coroutine, loop=loop, **options)
        self.note(task, _first_caller(sys._getframe(1)))
        return task

    def note(self, work: _Work, starter: FrameType | None) -> None:
        if starter and (_package_of(starter) == self._package or not is_installed(starter.f_code.co_filename)):
            self.started.append(work)
            if len(self.started) > self._forget_at:
                self.started[:] = self._running()
                self._forget_at = 2 * len(self.started) + _FORGET_AFTER

    def finish(self, loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        """Wait for what is still running, and raise what it raises."""
        waited_for = self._wait(loop)
        # A daemon thread may be meant to go on. If it does, it finds its ctx closed.
        if left := [work for work in self._running() if not getattr(work, "daemon", False)]:
            raise UsageError(
                f"The method returned, and {GRACE_S:g} seconds later this was still running: {left[0]!r:.200}. "
                "Wait for it, or cancel it, before returning."
            )
        self.started.clear()
        for work in waited_for:
            if not isinstance(work, threading.Thread) and not work.cancelled():
                work.result()

    def abandon(self, loop: Callable[[], asyncio.AbstractEventLoop]) -> None:
        """A thread cannot be cancelled. If it outlasts the wait, it finds its ctx closed."""
        for work in self._wait(loop, cancel=True):
            if isinstance(work, asyncio.Task) and work.done() and not work.cancelled():
                work.exception()  # Once it has been asked for, asyncio does not log it.
        self.started.clear()

    def _running(self) -> list[_Work]:
        return [
            work
            for work in self.started
            if (work.is_alive() if isinstance(work, threading.Thread) else not work.done())
        ]

    def _wait(self, loop: Callable[[], asyncio.AbstractEventLoop], *, cancel: bool = False) -> list[_Work]:
        waited_for: dict[_Work, None] = {}
        deadline = time.monotonic() + GRACE_S
        while (running := self._running()) and (left_s := deadline - time.monotonic()) > 0:
            waited_for |= dict.fromkeys(running)
            for work in running:
                if cancel and not isinstance(work, threading.Thread):
                    work.cancel()
            if tasks := [work for work in running if isinstance(work, asyncio.Task)]:
                loop().run_until_complete(asyncio.wait(tasks, timeout=left_s))
            elif futures := [work for work in running if isinstance(work, concurrent.futures.Future)]:
                concurrent.futures.wait([future for future in futures if not future.done()], left_s)
            elif isinstance(running[0], threading.Thread):
                running[0].join(left_s)
        return list(waited_for)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _first_caller(frame: FrameType | None) -> FrameType | None:
    """Skip the frames that only pass the call on. The result is None if the call is our own."""
    while frame and _package_of(frame) in _PASSING_ON:
        frame = frame.f_back
    return None if frame and _package_of(frame) == "batchwright" else frame


@cache
def _wrap_threads() -> None:
    start = threading.Thread.start
    submit: Callable[..., concurrent.futures.Future[Any]] = concurrent.futures.ThreadPoolExecutor.submit

    @wraps(start)
    def start_and_note(thread: threading.Thread) -> None:
        start(thread)
        if background := current.get():
            background.note(thread, sys._getframe(1))

    @wraps(submit)
    def submit_and_note(*args: Any, **options: Any) -> concurrent.futures.Future[Any]:
        future = submit(*args, **options)
        if background := current.get():
            background.note(future, _first_caller(sys._getframe(1)))
        return future

    threading.Thread.start = start_and_note  # type: ignore[method-assign,assignment]
    concurrent.futures.ThreadPoolExecutor.submit = submit_and_note  # type: ignore[method-assign]
