"""An attempt's remembered values and spending, which reach the ledger at once and not with the transaction."""

import threading
from collections import deque
from dataclasses import dataclass
from decimal import Decimal

import msgspec

from batchwright.databases.errors import Superseded
from batchwright.protocol.messages import PriorAttempts, RecordCalls
from batchwright.worker.link import Link


@dataclass
class _Entry:
    value: tuple[int, bytes] | None = None
    amount: tuple[str, Decimal] | None = None
    is_granted: bool | None = None


class Journal:
    """While one thread waits for the ledger, the entries of the others gather, and then go in one question."""

    def __init__(self, link: Link, prior_attempts: dict[int, PriorAttempts]) -> None:
        self._link, self._turn = link, threading.Lock()
        self._waiting: deque[_Entry] = deque()
        self._values: dict[tuple[int, str], bytes] = {}
        for number, past in prior_attempts.items():
            for payload in past.remembered:
                name, data = msgspec.msgpack.decode(payload, type=tuple[str, bytes])
                self._values[number, name] = data

    def recall(self, number: int, name: str) -> bytes | None:
        return self._values.get((number, name))

    def remember(self, number: int, name: str, data: bytes) -> None:
        self._record(_Entry(value=(number, msgspec.msgpack.encode((name, data)))))
        self._values[number, name] = data

    def spend(self, name: str, amount: Decimal) -> bool:
        """Count the amount, and return True, unless it would pass the job's budget."""
        return self._record(_Entry(amount=(name, amount)))

    def _record(self, entry: _Entry) -> bool:
        self._waiting.append(entry)
        with self._turn:
            if entry.is_granted is None:
                self._ask([self._waiting.popleft() for _ in range(len(self._waiting))])
        if entry.is_granted is None:
            raise Superseded
        return entry.is_granted

    def _ask(self, entries: list[_Entry]) -> None:
        values, amounts = (
            [each.value for each in entries if each.value],
            [each.amount for each in entries if each.amount],
        )
        answer = self._link.ask(RecordCalls(values, amounts))
        allowed = answer.amounts_granted
        for entry in entries if answer.granted else ():
            entry.is_granted = entry.amount is None or allowed > 0
            allowed -= entry.amount is not None
