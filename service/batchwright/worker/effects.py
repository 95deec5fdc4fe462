"""What job code asks for besides writes: counts, emails and new jobs. They take effect only on a commit."""

from collections.abc import Sequence
from decimal import Decimal
from email.utils import getaddresses

import msgspec

from batchwright import bounds
from batchwright.authoring.errors import UsageError
from batchwright.protocol.report import OutgoingMessage, TransactionResult
from batchwright.protocol.submission import NewJob
from batchwright_events.bodies import EmailQueued
from batchwright_events.types import Amount, Change, DryRunTotals, Email, add_amounts
from batchwright_events.values import printable


class Effects:
    """The effects of one transaction. They are kept in a list, so that a failed request's can be cut off its end."""

    def __init__(self) -> None:
        self.items: list[NewJob | OutgoingMessage | tuple[str, Amount] | DryRunTotals | Change] = []
        self._bytes = 0

    def count(self, name: str, amount: Amount) -> None:
        is_number = isinstance(amount, int | float | Decimal) and Decimal(amount).is_finite()
        if not isinstance(name, str) or not is_number:
            raise UsageError(f"ctx.count takes a name and a finite number, not {name!r:.50} and {amount!r:.50}.")
        if abs(Decimal(amount)) >= 2**63:
            raise UsageError(f"ctx.count takes numbers below 2**63, not {Decimal(amount):.3e}.")
        plain = int(amount) if isinstance(amount, int) else float(amount) if isinstance(amount, float) else amount
        self.items.append((printable(name[:200]), plain))

    def email(self, to: str | Sequence[str], subject: str, body: str) -> None:
        recipients = [to] if isinstance(to, str) else list(to)
        for header in (*recipients, subject):
            if len(f"{header}.".splitlines()) > 1 or "\0" in header:
                raise UsageError(f"An email's recipient or subject cannot hold a line break: {header!r:.100}.")
        addresses = [address for _, address in getaddresses(recipients)]
        if not recipients or len(addresses) != len(recipients) or not all("@" in address for address in addresses):
            raise UsageError(f"Each recipient must be one email address; give several as a list. Got {to!r:.100}.")
        email = Email([printable(recipient) for recipient in recipients], printable(subject), printable(body))
        self.add(OutgoingMessage.of_email(email))

    def add(self, item: NewJob | OutgoingMessage) -> None:
        self._bytes += len(msgspec.msgpack.encode(item))
        if self._bytes > bounds.EFFECTS_BYTES:
            raise UsageError(
                f"One transaction's jobs and emails can take at most {bounds.megabytes(bounds.EFFECTS_BYTES)}."
            )
        self.items.append(item)

    def move_into(self, part: TransactionResult) -> None:
        """Add the counts, emails and jobs to the transaction's result."""
        for item in self.items:
            if isinstance(item, tuple):
                add_amounts(part.counters, {item[0]: item[1]})
            elif isinstance(item, OutgoingMessage):
                part.messages.append(item)
            elif isinstance(item, NewJob):
                part.jobs.append(item)

    def dry_run_totals(self, part: TransactionResult, work_ms: float) -> DryRunTotals:
        """Return a dry run's totals. The result in `part` loses its emails and jobs, and gains a sample of changes."""
        emails = sum(message.kind == EmailQueued.KIND for message in part.messages)
        total = DryRunTotals({}, emails, len(part.jobs), work_ms)
        for item in self.items:
            if isinstance(item, DryRunTotals):
                total.add(item)
        changes = [item for item in self.items if isinstance(item, Change)]
        part.messages, part.jobs, part.changes = [], [], changes[: bounds.CHANGES_SHOWN]
        return total
