"""Sending several statements in one trip, which psycopg's cursors cannot do as cheaply, or with a deadline."""

import select
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import psycopg
from psycopg.abc import Transformer
from psycopg.adapt import PyFormat
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from batchwright.databases.dialect import ConnectionOptions

_QUICK_MS = 200


class Unanswered(Exception):
    pass


def send_behind(
    session: PGconn, earlier: list[str], sql: str, args: Sequence[Any], transformer: Transformer
) -> PGresult:
    """Run a statement in one trip with the `earlier` ones, which are taken out of their list. Return its result.

    If an earlier one fails, the session is closed, since the savepoints are then not what the caller takes them for.
    """
    values, poll = transformer.dump_sequence(args, [PyFormat.AUTO] * len(args)), select.poll()
    statements, earlier[:] = list(earlier), []
    results: list[PGresult] = []

    def wait(events: int) -> None:
        poll.register(session.socket, events)
        poll.poll()
        session.consume_input()

    try:
        session.enter_pipeline_mode()
        for statement in statements:
            session.send_query_params(statement.encode(), None)
        session.send_query_params(sql.encode(), values, transformer.types, transformer.formats)
        session.pipeline_sync()
        for _ in range(len(statements) + 2):  # The end of the pipeline has a result too.
            results.extend(_results(session, wait))
        session.exit_pipeline_mode()
        _check(results[: len(statements)])
    except BaseException:
        session.finish()
        _check(results)  # The server's own error says more than that the connection has gone.
        raise
    _check(results)
    return results[len(statements)]


def send_commit(session: PGconn, statements: str, options: ConnectionOptions) -> None:
    """Run the statements in one trip. Raise the first one's error that fails, or Unanswered.

    There is a deadline, since a commit that is never answered would hold the chunk's locks for good.
    """
    deadline, poll = time.monotonic() + options.commit_timeout_s, select.poll()
    results: list[PGresult] = []
    with ExitStack() as slow:

        def wait(events: int) -> None:
            poll.register(session.socket, events)
            if not poll.poll(_QUICK_MS):
                slow.enter_context(options.heartbeat.waiting())  # No record is to blame for the delay.
                if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                    raise Unanswered(f"The commit got no answer in {options.commit_timeout_s:g} seconds.")
            session.consume_input()

        try:
            session.send_query(statements.encode())
            results.extend(_results(session, wait))
        except psycopg.OperationalError:
            _check(results)
            raise
    _check(results)


def _results(session: PGconn, wait: Callable[[int], None]) -> Iterator[PGresult]:
    """Finish sending, and yield the results of the next query."""
    while session.flush():
        wait(select.POLLIN | select.POLLOUT)
    while True:
        while session.is_busy():
            wait(select.POLLIN)
        if (result := session.get_result()) is None:
            return
        yield result


def _check(results: list[PGresult]) -> None:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result)
