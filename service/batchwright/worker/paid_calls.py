"""`ctx.once`, which remembers the value of a call, and `ctx.spend`, which counts its cost against the budget."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.authoring.jobs import AllowsCallouts
from batchwright.databases.errors import Interruption
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events import values
from batchwright_events.statuses import Kind

_LONGEST_NAME = 200


class OverBudget(Interruption):
    """The service has refused an amount, and is pausing the job. The work stays Pending."""


def spend(unit: UnitOfWork, name: str, amount: object) -> None:
    _check_use(unit, "spend", name)
    exact = Decimal(str(amount)) if isinstance(amount, int | float | Decimal) and type(amount) is not bool else None
    if exact is None or not exact.is_finite() or not 0 <= exact < 2**63:
        raise UsageError(f"ctx.spend takes a finite number that is not negative, not {amount!r:.50}.")
    scope = unit.scope
    scope.note_counter(name)
    if (budget := scope.spec.options.budget) and name.casefold() not in map(str.casefold, budget):
        scope.warn(f"The job spends {name!r}, for which its budget sets no limit.")
    with unit.transaction.using():
        if not scope.journal.spend(name, exact):
            raise OverBudget


class Once:
    """One use of `ctx.once`. If `is_due`, the caller runs the function inside `calling`, and passes its value on."""

    def __init__(self, unit: UnitOfWork, name: str, record: Any) -> None:
        _check_use(unit, "once", name)
        is_batch = unit.scope.spec.kind is Kind.BATCHABLE
        if is_batch and record is None:
            raise UsageError(
                "In a Batchable, say which record the call is for: ctx.once(name, function, record=record)."
            )
        self._unit, self._name = unit, name
        self._number = unit.number_of(record) if is_batch else next(iter(unit.records))
        if unit.once_names.setdefault((self._number, name), self) is not self:
            raise UsageError(
                f"ctx.once was given the name {name!r} twice for one record, so the second call would get the first "
                'one\'s value. Give each call a name of its own, such as f"page-{number}".'
            )
        self._data = unit.scope.journal.recall(self._number, name)
        self.is_due = self._data is None and unit.scope.mode.commits
        if not unit.scope.mode.commits:
            unit.scope.warn(
                f"A dry run does not call the function of ctx.once({name!r}), and gives None for its value."
            )

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            with self._unit.calls.remembering(self._number):
                yield
        except BaseException:
            del self._unit.once_names[self._number, self._name]  # Job code may try the call again.
            raise

    def remember(self, value: Any) -> None:
        if inspect.iscoroutine(value):
            value.close()
            raise UsageError("ctx.once was given an async function. Use `await ctx.async_once(...)`.")
        try:
            data = values.encode(value)
        except values.UnstorableValue as error:
            raise UsageError(f"The call {self._name!r} was made, but its value cannot be kept: {error}.") from None
        if len(data) > bounds.RECORD_BYTES:
            most = bounds.megabytes(bounds.RECORD_BYTES)
            raise UsageError(f"The call {self._name!r} was made, but its value takes more than {most}.")
        self._unit.scope.journal.remember([(self._number, self._name, data)])
        self._data = data

    @property
    def value(self) -> Any:
        """The value as it is stored, so that the first run sees just what a later one would."""
        return None if self._data is None else values.decode(self._data)


def _check_use(unit: UnitOfWork, method: str, name: object) -> None:
    if not isinstance(unit.instance, AllowsCallouts):
        raise UsageError(f"To use ctx.{method}, add AllowsCallouts to the base classes of {unit.scope.cls.__name__}.")
    if not unit.records:
        raise UsageError(f"ctx.{method} is for process and execute, where there is a request that can run again.")
    if not isinstance(name, str) or not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise UsageError(f"ctx.{method} takes a name of up to {_LONGEST_NAME} characters first, not {name!r:.50}.")
    unit.check_may_call()
