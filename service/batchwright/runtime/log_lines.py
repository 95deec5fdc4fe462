"""The service's log lines, which follow from its events."""

import structlog

from batchwright_events import bodies as e
from batchwright_events.event import Event

log = structlog.get_logger()


async def log_routine(event: Event) -> None:
    """Log submissions and status changes."""
    match body := event.body:
        case e.JobSubmitted():
            log.info("job submitted", job=event.job, name=body.spec.job, actor=event.actor)
        case e.StatusChanged():
            details = {"outcome": body.outcome, "waiting_for": body.wait and body.wait.detail}
            log.info(
                "job status", job=event.job, status=body.status.value, **{k: str(v) for k, v in details.items() if v}
            )


async def log_problems(event: Event) -> None:
    """Log a warning for a lost attempt, a failed step, or a message that can never be sent."""
    match body := event.body:
        case e.AttemptLost():
            log.warning("attempt lost", job=event.job, attempt=body.attempt, cause=body.detail)
        case e.StepEnded(failure=failure) if failure:
            log.warning(f"{body.phase} failed", job=event.job, error=f"{failure.type}: {failure.message}")
        case e.MessageEnded(error=error) if error:
            log.warning(f"{body.KIND} not sent", job=event.job, error=error)
