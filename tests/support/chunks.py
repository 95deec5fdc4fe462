"""Running a few lines as job code."""

from batchwright import Batchable, RequestJob
from batchwright.testing import run


def within_a_chunk(db, act, **more):
    """Call `act` with ctx inside one chunk of a job. Return the message of its failure, or None if it succeeded."""

    class Act(Batchable):
        def execute(self, ctx, records):
            act(ctx)

    [request] = run(Act, records=[1], db=db.url, **more).requests
    assert request.status != "Pending"
    return request.message


def run_over(db, source, act, *bases, **more):
    """Run a job over the source that calls `act` with ctx and a list of records.

    The list holds a chunk's records or, if RequestJob is among the bases, the input of one request.
    """

    class Over(*([] if RequestJob in bases else [Batchable]), *bases):
        def start(self, ctx):
            return source(ctx) if callable(source) else source

        def execute(self, ctx, records):
            return act(ctx, records)

        def process(self, ctx, request):
            return act(ctx, [request.input])

    return run(Over, db=db.url, **more)


def outcomes(ran):
    """Return each request's type of error, or else its status."""
    return [request.error_type or request.status for request in ran.requests]
