"""A unit of work as the Salesforce code sees it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchwright.authoring.errors import SalesforceError
from batchwright.redaction import sanitize
from batchwright.salesforce.session import OrgSession
from batchwright.worker.failures import cause_of
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.statuses import Kind, Phase
from batchwright_events.types import Failure


def open_org_session(unit: Callable[[], UnitOfWork]) -> OrgSession:
    """Create the `ctx.salesforce` object. `unit` returns the unit of work, and raises once the ctx has expired."""
    scope = unit().scope
    scope.needs_new_attempt = True  # What the session remembers of the org would be out of date in the next chunk.
    return OrgSession(scope.environment.org(scope.spec.org_url), scope.org_memory, lambda: _OrgWork(unit()))


class _OrgWork:
    """An adapter that gives a UnitOfWork the methods of the `salesforce.work.Work` protocol."""

    def __init__(self, unit: UnitOfWork) -> None:
        self._unit, self.commits = unit, unit.scope.mode.commits
        self.charge, self.number_of, self.note_changes = unit.charge, unit.number_of, unit.note_changes
        self.check_may_call, self.calling_out = unit.check_may_call, unit.calls.calling
        self.remembering, self.recall = unit.calls.remembering, unit.scope.journal.recall
        self.run, self.is_step = unit, unit.scope.phase is not Phase.CHUNK

    @property
    def records(self) -> Mapping[int, Any]:
        return self._unit.records

    @property
    def tried_before(self) -> list[int]:
        return list(self._unit.scope.prior_attempts)

    def check_may_write(self) -> None:
        self._unit.transaction.check_may_write()

    def has_failed(self, number: int) -> bool:
        return self._unit.results.has_failed(number)

    def reject(self, number: int | None, cause: object, message: str) -> None:
        if number is None or self._unit.scope.spec.kind is not Kind.BATCHABLE:
            raise SalesforceError(message)
        self._unit.fail_request(number, Failure(cause_of(cause), "SalesforceError", sanitize(message)))

    def id_of(self, number: int) -> object:
        record = self._unit.inputs.get(number)
        return record.get("Id") if isinstance(record, Mapping) else None

    def list_as_repeated(self, number: int) -> None:
        self._unit.scope.repeats.repeated.add(number)

    def remember(self, values: Sequence[tuple[int, str, bytes]]) -> None:
        with self._unit.transaction.using():
            self._unit.scope.journal.remember(values)
