from decimal import Decimal
from typing import Any

import pytest
from msgspec import field

from batchwright import Queueable, UsageError
from batchwright.testing import run


class Note(Queueable):
    amount: Any = None
    seen: Any = field(default_factory=set)

    def execute(self, ctx):
        ctx.count(f"{self.amount!r} {self.seen!r}")


def test_a_parameter_that_json_would_change_is_refused_and_not_replaced_by_its_default():
    with pytest.raises(UsageError, match="Note.amount would not come back"):
        run(Note(amount=Decimal(1)))


def test_a_default_that_json_would_change_stays_the_default():
    assert run(Note(amount=1)).job.counters == {"1 set()": 1}
