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
from functools import cache, partial, wraps
from types import FrameType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from batchwright.authoring.errors import UsageError
from batchwright.databases.transaction import Transaction
from batchwright.databases.transaction import current as current_transaction
from batchwright.worker import outside_effects
from batchwright.worker.importer import is_installed

GRACE_S = 5.0

_FORWARDING_PACKAGES = ("asyncio", "concurrent")
_FORGET_AFTER = 10_000

_Work = asyncio.Task[Any] | concurrent.futures.Future[Any] | threading.Thread
_Loop = Callable[[], asyncio.AbstractEventLoop]

current: ContextVar["Background | None"] = ContextVar("background", default=None)
_thread_errors: WeakKeyDictionary[threading.Thread, Exception] = WeakKeyDictionary()


class Background:
    """The tasks, futures and threads that job code has started on one worker thread.

    `package` is the top-level package of the job's class. It counts as job code even if it is installed.
    """

    def __init__(self, package: str) -> None:
        self.started: list[_Work] = []
        self._package, self._forget_at = package, _FORGET_AFTER
        _wrap_threads()

    def create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """Create a task and track it. The worker thread's event loop uses this method as its task factory."""
        task = asyncio.Task(coroutine, loop=loop, **options)
        self.track(task, _first_caller(sys._getframe(1)))
        return task

    def track(self, work: _Work, starter: FrameType | None) -> bool:
        """Track a task, future or thread if the `starter` frame is job code, and return whether it is."""
        if not starter or (_package_of(starter) != self._package and is_installed(starter.f_code.co_filename)):
            return False
        if len(self.started) > self._forget_at:
            self.started[:] = [each for each in self.started if _is_running(each) or _has_unseen_error(each)]
            self._forget_at = 2 * len(self.started) + _FORGET_AFTER
        self.started.append(work)
        return True

    def finish(self, loop: _Loop) -> None:
        """Wait for everything that job code has started, then raise the first error that job code has not seen."""
        self._wait(loop)
        # A daemon thread may be meant to keep running. Its ctx will refuse any further use.
        if left := [work for work in self.started if _is_running(work) and not getattr(work, "daemon", False)]:
            raise UsageError(
                f"The method returned, and {GRACE_S:g} seconds later this was still running: {left[0]!r:.200}. "
                "Wait for it, or cancel it, before returning."
            )
        if errors := self._forget():
            raise errors[0]

    def abandon(self, loop: _Loop) -> None:
        """Cancel the tasks and futures that job code has started, wait briefly, and discard their errors.

        A thread cannot be cancelled. If one outlasts the wait, its ctx refuses any further use.
        """
        self._wait(loop, cancel=True)
        self._forget()

    def _forget(self) -> list[BaseException]:
        """Stop tracking everything, and return the errors that job code has not seen.

        Fetching a task's error here also keeps asyncio from logging it.
        """
        failed = list(filter(_has_unseen_error, self.started))
        self.started.clear()
        errors = (
            _thread_errors.pop(work) if isinstance(work, threading.Thread) else work.exception() for work in failed
        )
        return list(filter(None, errors))

    def _wait(self, loop: _Loop, *, cancel: bool = False) -> None:
        deadline = time.monotonic() + GRACE_S
        while (running := list(filter(_is_running, self.started))) and (left_s := deadline - time.monotonic()) > 0:
            for work in running:
                if cancel and not isinstance(work, threading.Thread):
                    work.cancel()
            if tasks := [work for work in running if isinstance(work, asyncio.Task)]:
                loop().run_until_complete(asyncio.wait(tasks, timeout=left_s))
            elif futures := [work for work in running if isinstance(work, concurrent.futures.Future)]:
                concurrent.futures.wait([future for future in futures if not future.done()], left_s)
            elif isinstance(running[0], threading.Thread):
                running[0].join(left_s)


class _Future(concurrent.futures.Future[Any]):
    """A future that remembers whether its result or exception has been asked for."""

    is_asked = False

    def result(self, timeout: float | None = None) -> Any:
        self.is_asked = True
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.is_asked = True
        return super().exception(timeout)

    def add_done_callback(self, fn: Callable[[concurrent.futures.Future[Any]], object]) -> None:
        """Track job code's callback as work of its own, since it runs only after this future counts as done."""
        background, transaction, called = current.get(), current_transaction.get(), _Future()
        if not (background and transaction and background.track(called, sys._getframe(1))):
            return super().add_done_callback(fn)
        watch = outside_effects.current.get()

        def call(future: concurrent.futures.Future[Any]) -> None:
            if called.set_running_or_notify_cancel():
                try:
                    called.set_result(_call_within(transaction, watch, fn, future))
                except BaseException as error:
                    called.set_exception(error)

        return super().add_done_callback(call)


def _is_running(work: _Work) -> bool:
    return work.is_alive() if isinstance(work, threading.Thread) else not work.done()


def _has_unseen_error(work: _Work) -> bool:
    if isinstance(work, threading.Thread):
        return work in _thread_errors
    if not work.done() or work.cancelled():
        return False
    if isinstance(work, _Future):
        return not work.is_asked and concurrent.futures.Future.exception(work) is not None
    return getattr(work, "_log_traceback", False)  # asyncio clears this once a task's error has been asked for.


def _keep_error_of(thread: threading.Thread) -> None:
    """Wrap the thread's `run`, so that an error in it is saved to be raised from the job's method."""
    run = thread.run

    def run_and_keep_error(thread: threading.Thread) -> None:
        try:
            run()
        except Exception as error:
            _thread_errors[thread] = error
            if thread.daemon:  # The job's method may have ended, and then only the log can show the error.
                sys.excepthook(type(error), error, error.__traceback__)
        finally:
            del vars(thread)["run"]

    vars(thread)["run"] = MethodType(run_and_keep_error, thread)  # Sentry wraps `run`, and expects a method.


def _call_within(
    transaction: Transaction,
    watch: outside_effects.Watch | None,
    task: Callable[..., Any],
    /,
    *args: Any,
    **options: Any,
) -> Any:
    """Call the task in another thread with the transaction and the watch of the job code that started it."""
    token, watch_token = current_transaction.set(transaction), outside_effects.current.set(watch)
    try:
        return task(*args, **options)
    finally:
        current_transaction.reset(token)
        outside_effects.current.reset(watch_token)


def _run_within(transaction: Transaction, thread: threading.Thread) -> None:
    run, watch = thread.run, outside_effects.current.get()

    def run_within(thread: threading.Thread) -> None:
        try:
            _call_within(transaction, watch, run)
        finally:
            vars(thread).pop("run", None)

    vars(thread)["run"] = MethodType(run_within, thread)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def _first_caller(frame: FrameType | None) -> FrameType | None:
    """Return the nearest frame outside asyncio and concurrent.futures, or None if that frame is Batchwright's."""
    while frame and _package_of(frame) in _FORWARDING_PACKAGES:
        frame = frame.f_back
    return None if frame and _package_of(frame) == "batchwright" else frame


@cache
def _wrap_threads() -> None:
    """Patch `Thread.start` and `ThreadPoolExecutor.submit`, once, to track what job code starts."""
    start = threading.Thread.start
    submit: Callable[..., concurrent.futures.Future[Any]] = concurrent.futures.ThreadPoolExecutor.submit

    @wraps(start)
    def start_and_track(thread: threading.Thread) -> None:
        if (background := current.get()) and background.track(thread, sys._getframe(1)):
            _keep_error_of(thread)
        # A pool's thread serves many transactions, so each of its tasks is given the right one by `submit`.
        if (transaction := current_transaction.get()) and _package_of(sys._getframe(1)) != "concurrent":
            _run_within(transaction, thread)
        start(thread)

    @wraps(submit)
    def submit_and_track(pool: Any, task: Any, /, *args: Any, **options: Any) -> concurrent.futures.Future[Any]:
        if transaction := current_transaction.get():
            task = partial(_call_within, transaction, outside_effects.current.get(), task)
        future = submit(pool, task, *args, **options)
        if (background := current.get()) and background.track(future, _first_caller(sys._getframe(1))):
            future.__class__ = _Future
        return future

    threading.Thread.start = start_and_track  # type: ignore[method-assign,assignment]
    concurrent.futures.ThreadPoolExecutor.submit = submit_and_track  # type: ignore[method-assign]
