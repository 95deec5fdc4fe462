"""The command that records what an attempt's paid calls return and cost, before its job code goes on."""

from datetime import datetime
from decimal import Decimal

from batchwright.engine.commands.reports import AboutAttempt
from batchwright.engine.state import State
from batchwright_events import bodies as e
from batchwright_events.event import Draft
from batchwright_events.statuses import Status
from batchwright_projections.folds.job_row import Job


class StoreCalls(AboutAttempt):
    """Store every value, and count the amounts up to the first that would pass its budget. That pauses the job."""

    values: list[tuple[int, bytes]]
    amounts: list[tuple[str, Decimal]]

    def decide(self, state: State, now: datetime) -> list[Draft]:
        job, _ = self.find(state)
        drafts = [Draft(job.id, e.CallRemembered(number), payload) for number, payload in self.values]
        spent = dict(job.output.spent)
        for name, amount in self.amounts:
            before = sum((total for each, total in spent.items() if each.casefold() == name.casefold()), Decimal(0))
            budget = budget_of(job, name)
            if budget is not None and before + amount > budget:
                detail = (
                    f"It had spent {before:,f} of a budget of {budget:,f} {name}, and needed {amount:,f} more. "
                    f"To go on, raise it and resume: batchwright change {job.id} --budget {name}=AMOUNT."
                )
                pause = Draft(job.id, e.StopRequested(Status.PAUSED, "Budget", detail))
                return drafts if job.stop.requested else [*drafts, pause]
            spent[name] = spent.get(name, 0) + amount
            drafts.append(Draft(job.id, e.AmountSpent(name, amount)))
        return drafts


def budget_of(job: Job, name: str) -> Decimal | None:
    """Return the job's budget of this name. Letter case is ignored, so that USD also limits usd."""
    budgets = (job.options.budget or {}).items()
    return min((Decimal(str(limit)) for each, limit in budgets if each.casefold() == name.casefold()), default=None)
