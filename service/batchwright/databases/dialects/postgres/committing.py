"""Sending a commit with a deadline, since one that is never answered would hold the chunk's locks for good."""

import select
import time
from contextlib import ExitStack

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from batchwright.databases.dialect import ConnectionOptions

_QUICK_MS = 200


class Unanswered(Exception):
    pass


def send_commit(session: PGconn, statements: str, options: ConnectionOptions) -> None:
    """Run the statements in one trip. Raise the first one's error that fails, or Unanswered."""
    deadline, poll = time.monotonic() + options.commit_timeout_s, select.poll()
    errors: list[psycopg.Error] = []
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
            while session.flush():
                wait(select.POLLIN | select.POLLOUT)
            while True:
                while session.is_busy():
                    wait(select.POLLIN)
                if (result := session.get_result()) is None:
                    break
                if result.status == ExecStatus.FATAL_ERROR:
                    errors.append(psycopg.errors.error_from_result(result))
        except psycopg.OperationalError as error:
            errors.append(error)
    if errors:
        raise errors[0]
