"""An attempt's remembered values and spending, which reach the ledger at once and not with the transaction."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import msgspec

from batchwright.databases.errors import Superseded
from batchwright.protocol.messages import PriorAttempts, RecordCalls
from batchwright.worker.link import Link


@dataclass
class _Entry:
    values: list[tuple[int, bytes]]
    amount: tuple[str, Decimal] | None = None
    is_granted: bool | None = None


class Journal:
    """Records values and amounts in the ledger, and waits until they are durable.

    While one thread waits for the ledger, the entries of the others gather, and are then sent together.
    """

    def __init__(self, link: Link) -> None:
        self._link, self._lock = link, threading.Lock()
        self._waiting: deque[_Entry] = deque()
        self._values: dict[int, dict[str, bytes]] = {}

    def learn(self, prior_attempts: dict[int, PriorAttempts]) -> None:
        for number, prior in prior_attempts.items():
            self._values[number] = dict(
                msgspec.msgpack.decode(each, type=tuple[str, bytes]) for each in prior.remembered
            )

    def forget(self, number: int) -> None:
        self._values.pop(number, None)

    def recall(self, number: int, name: str) -> bytes | None:
        return self._values.get(number, {}).get(name)

    def remember(self, values: Sequence[tuple[int, str, bytes]]) -> None:
        """Store each value under its request's number and its name."""
        if values:
            self._record(_Entry([(number, msgspec.msgpack.encode((name, data))) for number, name, data in values]))
        for number, name, data in values:
            self._values.setdefault(number, {})[name] = data

    def spend(self, name: str, amount: Decimal) -> bool:
        """Count the amount, and return True, unless it would pass the job's budget."""
        return self._record(_Entry([], (name, amount)))

    def _record(self, entry: _Entry) -> bool:
        self._waiting.append(entry)
        with self._lock:
            if entry.is_granted is None:
                self._ask([self._waiting.popleft() for _ in range(len(self._waiting))])
        if entry.is_granted is None:
            raise Superseded
        return entry.is_granted

    def _ask(self, entries: list[_Entry]) -> None:
        values = [value for each in entries for value in each.values]
        answer = self._link.ask(RecordCalls(values, [each.amount for each in entries if each.amount]))
        allowed = answer.amounts_granted
        for entry in entries if answer.granted else ():
            entry.is_granted = entry.amount is None or allowed > 0
            allowed -= entry.amount is not None
