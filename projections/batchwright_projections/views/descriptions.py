"""Events and options, described in words for a person to read."""

import msgspec

from batchwright_events import bodies as e
from batchwright_events import spans
from batchwright_events.options import DEFAULT_BATCH_SIZE, DEFAULT_CHUNK_TIME_S, DEFAULT_LOCK_TIMEOUT_S, Options
from batchwright_events.statuses import FAILED, PENDING, SKIPPED, SUCCEEDED, Status

# An option that is not given gets this from the settings, unless they say otherwise.
_USUAL = {
    "undoable": False,
    "batch_size": DEFAULT_BATCH_SIZE,
    "chunk_time_s": DEFAULT_CHUNK_TIME_S,
    "lock_timeout_s": DEFAULT_LOCK_TIMEOUT_S,
}


def describe(body: e.Body) -> str:
    """Describe an event in a short phrase."""
    return _describe_job_event(body) or _describe_work_event(body) or body.TYPE


def _describe_job_event(body: e.Body) -> str | None:
    match body:
        case e.JobSubmitted(spec=spec):
            source = f", by {origin}" if (origin := body.parent or body.schedule) else ""
            params = f" with {short_json(spec.params)}" if spec.params else ""
            params = f" of {spec.undoes}{params}" if spec.undoes else params
            return f"submitted {spec.job}{params}{source}; options: {format_options(spec.options)}"
        case e.StatusChanged():
            more = body.wait.detail if body.wait else body.outcome
            verb = "set it going again; " if body.is_resumption else ""
            return f"{verb}now {body.status}" + (f" ({more})" if more else "")
        case e.StopRequested(status=status, reason=reason, detail=detail):
            verb = {Status.PAUSED: "pause", Status.ABORTED: "abort", Status.FAILED: "fail"}.get(status, "end")
            return f"asked it to {verb}" if reason == "User" else f"it is to {verb}" + (f": {detail}" if detail else "")
        case e.JobHeld(wait=wait):
            return f"held: {wait.detail}"
        case e.JobSlowed(wait=wait, dependency=dependency):
            return f"slowed: {wait.detail}" if wait else f"told to try later by {dependency}"
        case e.JobThrottled(wait=wait):
            return f"throttled: {wait.detail}" if wait else "no longer throttled"
        case e.JobResized(size=size):
            return f"chunks now take {size:,} request{'s' * (size != 1)}"
        case e.DryRunRecorded():
            return "rolled back the dry run's writes"
        case e.ChangesRecorded(tables=tables):
            return f"recorded its changes to {', '.join(tables)}"
        case e.ChangesErased():
            return "erased its recorded changes"
        case e.UndoSubmitted(undo=undo):
            return f"asked {undo} to undo it"
        case e.JobCloned(clone=clone):
            return f"cloned it as {clone}"
        case e.RetryRequested(is_round=True):
            return "gave the rows that were waiting for others another turn"
        case e.JobMoved(place=place):
            return f"moved it to place {place + 1} in the flex queue"
        case e.OptionsChanged(options=options):
            return f"changed its options to: {format_options(options)}"
        case e.PayloadsErased():
            return "erased its records and state"
        case e.RunStarted(run=run):
            return f"began run {run}"
        case e.RetryRequested(selection=selection):
            which = f"requests {_format_numbers(selection.numbers)}" if selection.numbers else "the failed requests"
            which += f" of type {selection.error_type}" if selection.error_type else ""
            which += f" with the cause {selection.causes[0]}" if selection.causes else ""
            return f"asked to retry {which}" + (", overwriting later edits" if body.overwrite else "")
        case e.CodeLoaded(run=run, code=code):
            return f"run {run} uses the code {code.fingerprint}"
        case e.WritesDeclared(url=url):
            return f"writes to {url}"
        case e.JobPrepared(requests=requests, warnings=warnings):
            return " ".join([f"fixed its {requests:,} requests", *(f"({warning})" for warning in warnings)])
    return None


def _describe_work_event(body: e.Body) -> str | None:
    match body:
        case e.RecordsStored(first=first, count=count):
            return f"stored records {_format_numbers([(first, first + count - 1)])}"
        case e.RecordsDiscarded():
            return "dropped the records of an unfinished upload or start"
        case e.RequestsAdded(requests=requests):
            return f"added requests, to {requests:,} in all"
        case e.RequestsDeferred(numbers=numbers):
            return f"requests {_format_numbers(numbers)} run when they are due"
        case e.RequestsReopened(numbers=by_thread):
            reopened = sorted(span for part in by_thread.values() for span in part)
            return f"reopened requests {_format_numbers(reopened) or 'none'}"
        case e.RequestsDetailed(numbers=numbers):
            return f"kept the full messages of requests {_format_numbers(numbers)}"
        case e.ResultsStored(numbers=numbers):
            return f"kept the results of requests {_format_numbers(numbers)}"
        case e.CallRemembered(number=number):
            return f"remembered a call of request {number}"
        case e.AmountSpent(name=name, amount=amount):
            return f"spent {amount:,f} {name}"
        case e.RetryBegan():
            return "the retry's requests are all Pending"
        case e.InputCorrected(number=number):
            return f"corrected the input of request {number}"
        case e.ThreadStarted(thread=thread, first=first, last=last):
            return f"thread {thread} took requests {_format_numbers([(first, last)])}"
        case e.ThreadEnded(thread=thread):
            return f"thread {thread} ended"
        case e.AttemptStarted(numbers=numbers, phase=phase):
            return f"thread {body.thread} began requests {_format_numbers(numbers)}" if numbers else f"{phase} began"
        case e.AttemptLost():
            return f"lost the attempt {body.attempt}: {body.detail}"
        case e.RequestsEnded():
            return _describe_outcomes(body)
        case e.StepEnded(phase=phase, failure=failure):
            if failure:
                return f"{phase} failed with {failure.type}: {failure.message}"
            result = "" if body.result is None else f", returning {short_json(body.result)}"
            return f"{phase} ran{result}" if body.done else f"{phase} was cut short, and will run again"
        case e.EmailQueued():
            return "queued an email"
        case e.EmailEnded(error=error):
            return f"an email was not sent: {error}" if error else "sent an email"
        case e.WebhookQueued(about=about):
            return f"queued the webhook job.{about}"
        case e.WebhookDelayed(error=why):
            return f"a webhook will be tried again: {why}"
        case e.WebhookEnded(error=error):
            return f"a webhook was not sent: {error}" if error else "sent a webhook"
    return None


def _describe_outcomes(ended: e.RequestsEnded) -> str:
    statuses, parts = ended.outcomes.statuses, []
    if statuses:
        words = ((SUCCEEDED, "succeeded"), (FAILED, "failed"), (SKIPPED, "skipped"), (PENDING, "postponed"))
        counts = ", ".join(f"{statuses.count(letter):,} {word}" for letter, word in words if letter in statuses)
        parts.append(f"requests {_format_numbers(ended.outcomes.numbers)}: {counts}{describe_first_error(ended)}")
    if ended.returned:
        parts.append(f"requests {_format_numbers(ended.returned)} run again{', in halves' if ended.halve else ''}")
    if ended.blocked_by:
        parts.append("other transactions were in the way")
    return ("settled by its receipts; " if ended.loss else "") + "; ".join(parts)


def describe_first_error(ended: e.RequestsEnded) -> str:
    return next((f" ({failure.type}: {failure.message[:200]})" for failure in ended.outcomes.failures), "")


def _format_numbers(numbers: spans.Spans) -> str:
    shown = [str(first) if first == last else f"{first}–{last}" for first, last in numbers[:8]]
    return ", ".join(shown) + (f" and {spans.size(numbers[8:]):,} more" if len(numbers) > 8 else "")


def format_options(options: Options) -> str:
    """List the options that differ from their defaults."""
    changed = {
        name: value
        for name, value in msgspec.structs.asdict(options).items()
        if value != _USUAL.get(name, getattr(Options(), name)) and value is not None
    }
    return ", ".join(f"{name} {short_json(value)}" for name, value in changed.items()) or "the defaults"


def short_json(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return text if len(text) <= 200 else f"{text[:200]}…"
