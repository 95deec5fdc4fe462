"""Running a few lines as job code."""

from batchwright import Batchable, RequestJob
from batchwright.testing import run


def within_a_chunk(db, act, **more):
    """Return the failure's message, or None."""

    class Act(Batchable):
        def execute(self, ctx, records):
            act(ctx)

    [request] = run(Act, records=[1], db=db.url, **more).requests
    assert request.status != "Pending"
    return request.message


def run_over(db, source, act, *bases, **more):
    """Call `act` with ctx and a list of records: a chunk's or, if RequestJob is among the bases, one request's."""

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
