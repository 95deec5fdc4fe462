"""Sending several statements in one trip, which psycopg's cursors cannot do as cheaply, or with a deadline."""

import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import psycopg
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from batchwright.databases.dialect import ConnectionOptions

_QUICK_MS = 200
_Wait = Callable[[int], None]  # It returns once one of these poll events has happened on the session's socket.


class Unanswered(Exception):
    """The server did not answer a commit in time."""


class Message(NamedTuple):
    """One statement as libpq takes it."""

    sql: bytes
    values: "Sequence[Buffer | None] | None" = None  # In psycopg 3.2, Buffer is a string.
    types: Sequence[int] | None = None
    formats: Sequence[int] | None = None

    @classmethod
    def of(cls, sql: str, args: Sequence[Any], context: AdaptContext) -> "Message":
        transformer = Transformer(context)
        values = transformer.dump_sequence(args, [PyFormat.AUTO] * len(args))
        return cls(sql.encode(), values, transformer.types, transformer.formats)


def plain(*statements: str) -> list[Message]:
    return [Message(statement.encode()) for statement in statements]


def send_behind(session: PGconn, earlier: list[Message], last: Message) -> PGresult:
    """Run a statement in one trip with the `earlier` ones, and return its result.

    If an earlier one fails, the session is closed, since the savepoints are then not what the caller takes them for.
    """
    results: list[PGresult] = []
    try:
        _send(session, [*earlier, last])
        results.extend(_last_results(session, len(earlier) + 1))
        _check(results[:-1])
    except BaseException:
        session.finish()
        _check(results)  # The server's own error says more than that the connection has gone.
        raise
    _check(results)
    return results[-1]


def send_commit(
    session: PGconn, committing: list[Message], after: list[Message], options: ConnectionOptions
) -> PGresult | None:
    """Run the statements that end in COMMIT, and those after it, in one trip.

    Raise the error of the first of `committing` that fails, or Unanswered. Once the commit has gone through, nothing is
    raised: return the result of the last statement, or None if it did not succeed.
    """
    results: list[PGresult] = []
    try:
        _send(session, committing, after)
        with ExitStack() as slow:
            wait = _with_deadline(session, options, slow)
            results.extend(_results(session, len(committing), wait))
    except psycopg.OperationalError:
        session.finish()
        _check(results)
        raise
    later: list[PGresult] = []
    try:
        later.extend(_last_results(session, len(after)))
    except psycopg.OperationalError:
        session.finish()
    _check(results)
    return later[-1] if len(later) == len(after) and later[-1].status == ExecStatus.TUPLES_OK else None


def _send(session: PGconn, first: list[Message], second: Sequence[Message] = ()) -> None:
    """Queue the statements. The server answers the first ones without waiting for the second ones to end."""
    session.enter_pipeline_mode()
    for message in first:
        session.send_query_params(*message)
    if second:
        session.send_flush_request()
    for message in second:
        session.send_query_params(*message)
    session.pipeline_sync()


def _results(session: PGconn, count: int, wait: _Wait) -> Iterator[PGresult]:
    """Finish sending, and yield the results of the next statements."""
    while session.flush():
        wait(select.POLLIN | select.POLLOUT)
        session.consume_input()
    for _ in range(count):
        while True:
            while session.is_busy():
                wait(select.POLLIN)
                session.consume_input()
            if (result := session.get_result()) is None:
                break
            if result.status != ExecStatus.PIPELINE_SYNC:
                yield result


def _last_results(session: PGconn, count: int) -> Iterator[PGresult]:
    yield from _results(session, count + 1, partial(_poll, session))  # The end of the pipeline counts as one.
    session.exit_pipeline_mode()


def _poll(session: PGconn, events: int, timeout_ms: float | None = None) -> Any:
    poll = select.poll()
    poll.register(session.socket, events)
    return poll.poll(timeout_ms)


def _with_deadline(session: PGconn, options: ConnectionOptions, slow: ExitStack) -> _Wait:
    """Return a way to wait that gives up, since a commit that is never answered would hold its locks for good."""
    deadline = time.monotonic() + options.commit_timeout_s

    def wait(events: int) -> None:
        if not _poll(session, events, _QUICK_MS):
            slow.enter_context(options.heartbeat.waiting())  # No record is to blame for the delay.
            if not _poll(session, events, max(deadline - time.monotonic(), 0) * 1000):
                session.finish()
                raise Unanswered(f"The commit got no answer in {options.commit_timeout_s:g} seconds.")

    return wait


def _check(results: list[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
