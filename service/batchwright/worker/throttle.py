"""Asking whether a job should wait before its next chunk: for its replicas, or because its `throttle` hook says so."""

import math
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from batchwright.authoring.errors import Retry, UsageError
from batchwright.authoring.jobs import defines
from batchwright.callouts.try_later import try_later_of
from batchwright.databases.errors import LockTimeout
from batchwright.databases.mode import TransactionMode
from batchwright.databases.pool import Pool
from batchwright.databases.replicas import LagUnknown, LagWatch
from batchwright.protocol.report import Throttled
from batchwright.redaction import sanitize
from batchwright.settings import DEFAULT_DATABASE
from batchwright.worker.attempt import Attempt
from batchwright.worker.context import JobContext
from batchwright.worker.scope import JobScope
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright.worker.worker_thread import WorkerThread
from batchwright_events.types import Wait

_INTERVAL_S = 1


class Throttle:
    """What one worker knows of one job's reasons to wait."""

    def __init__(self) -> None:
        self._clear_at = -math.inf
        self._watches: defaultdict[str, LagWatch] = defaultdict(LagWatch)

    def end_if_throttled(self, attempt: Attempt, thread: WorkerThread) -> bool:
        """End the attempt, and return True, if its job must wait or its hook fails."""
        try:
            wait = self._reason(attempt.scope, thread, attempt.order.state, is_waiting=attempt.order.only_asks_throttle)
        except Exception as error:
            attempt.fail_job(error)
            return True
        if wait:
            attempt.end_early(Throttled(wait))
        return wait is not None

    def _reason(self, scope: JobScope, thread: WorkerThread, state: bytes | None, *, is_waiting: bool) -> Wait | None:
        """Return the reason to wait, if there is one. An answer that there is none holds for a second."""
        max_lag_s, has_hook = scope.spec.options.max_lag_s, "throttle" in scope.code.methods
        if not (max_lag_s or has_hook) or (not is_waiting and time.monotonic() - self._clear_at < _INTERVAL_S):
            return None
        wait = self._for_replicas(scope, max_lag_s, is_waiting=is_waiting) if max_lag_s else None
        if not wait and has_hook and (text := _ask_hooks(scope, thread, state)):
            wait = Wait("throttle", sanitize(text))
        self._clear_at = -math.inf if wait else time.monotonic()
        return wait

    def _for_replicas(self, scope: JobScope, max_lag_s: float, *, is_waiting: bool) -> Wait | None:
        for pool in _watched_pools(scope):
            try:
                with pool.borrow() as connection:
                    replicas = connection.dialect.replicas(connection)
                lagging = self._watches[pool.name].lagging(replicas, max_lag_s, needs_proof=is_waiting)
            except LagUnknown as error:
                detail = f"max_lag_s is set, and the lag of the database {pool.name!r} cannot be read: {error}."
                return Wait("replica_lag", sanitize(detail))
            if not replicas.connected:
                scope.warn(f"max_lag_s is set, and no replica is connected to the database {pool.name!r}.")
            if lagging:
                detail = f"The replica {lagging[0]} is {lagging[1]:,.1f} s behind, and max_lag_s is {max_lag_s:g}."
                return Wait("replica_lag", sanitize(detail))
        return None


def _watched_pools(scope: JobScope) -> list[Pool]:
    """Return the databases that the job writes to or, before its first write, those that it is likely to."""
    if scope.writes:
        return [scope.pool(name) for name in sorted(scope.writes)]
    pools = scope.environment.pools
    replicated = [name for name, pool in pools.items() if pool.dialect.has_replicas]
    likely = [name for name in (scope.source and scope.source.database, DEFAULT_DATABASE) if name in replicated]
    return [scope.pool(name or "") for name in likely[:1] or replicated or pools]


def _ask_hooks(scope: JobScope, thread: WorkerThread, state: bytes | None) -> str:
    mode = TransactionMode(is_read_only=True, commits=scope.mode.commits, calls_out=scope.mode.calls_out)
    with closing(UnitOfWork(replace(scope, mode=mode), thread, scope.new_instance(state))) as unit:
        owners = [each for each in (scope.environment.registry.hooks, unit.instance) if defines(type(each), "throttle")]
        try:
            try:
                answers = (thread.call(getattr(owner, "throttle"), JobContext(unit)) for owner in owners)  # noqa: B009
                answer = next(filter(None, answers), "")
            finally:
                unit.check()
        except LockTimeout:
            return "The throttle hook is waiting for a lock."
        except (Exception, Retry) as error:
            if reason := try_later_of(error):
                return f"The throttle hook is waiting for {reason.dependency}. {reason.detail}"
            raise
        if unit.effects.items:
            raise UsageError("throttle can only read: it cannot count, enqueue or email.")
    if not isinstance(answer, str | bool):
        raise UsageError(f"throttle must return the reason to wait as text, or None, and not {answer!r:.80}.")
    return "The throttle hook says to wait." if answer is True else str(answer)
