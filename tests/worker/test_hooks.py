import pytest

from batchwright import Batchable, Hooks, Queueable, Refusal, RequestJob
from batchwright.authoring.jobs import HOOKS
from batchwright.testing import run


def recording(calls, prefix="", raising=None):
    def hook(name):
        def record(self, ctx, *error):
            calls.append(prefix + name)
            if name == raising:
                raise RuntimeError(f"{name} broke")

        return record

    return {name: hook(name) for name in HOOKS}


def job_with(hooks):
    methods = {"start": lambda self, ctx: [1, 0], "execute": lambda self, ctx, records: 1 / records[0]}
    return type(Batchable)("Hooked", (Batchable,), hooks | methods | {"__module__": __name__})


def test_hooks_run_in_order():
    calls = []
    run(job_with(recording(calls)), batch_size=1)
    assert " ".join(calls) == (
        "before_validate validate after_validate before_prepare after_prepare before_job before_thread "
        "before_chunk after_chunk before_chunk on_error after_thread after_job on_end"
    )


def test_the_hooks_of_the_service_wrap_those_of_the_job():
    calls = []
    run(job_with(recording(calls)), records=[1], hooks=type("All", (Hooks,), recording(calls, "all:"))())
    assert [call for call in calls if "chunk" in call] == [
        "all:before_chunk",
        "before_chunk",
        "after_chunk",
        "all:after_chunk",
    ]


@pytest.mark.parametrize(
    ("hook", "status", "succeeded", "warnings"),
    [
        ("before_prepare", "Failed", 0, 0),
        ("after_prepare", "Failed", 0, 0),
        ("before_job", "Failed", 0, 0),
        ("before_thread", "Failed", 0, 0),
        ("before_chunk", "Completed", 0, 0),
        ("after_chunk", "Completed", 0, 0),
        ("after_thread", "Failed", 1, 0),
        ("after_job", "Failed", 1, 0),
        ("on_error", "Completed", 1, 1),
        ("on_end", "Completed", 1, 1),
    ],
)
def test_what_a_hook_that_raises_does(hook, status, succeeded, warnings):
    calls = []
    job = run(job_with(recording(calls, raising=hook)), batch_size=1).job
    assert (job.status, job.succeeded, len(job.warnings)) == (status, succeeded, warnings)
    assert calls.count("on_end") == 1


def test_validate_refuses_the_submission():
    with pytest.raises(Refusal, match="validate broke"):
        run(job_with(recording([], raising="validate")))


def test_on_error_writes_outside_the_transaction_that_failed(db):
    class Logged(RequestJob):
        def process(self, ctx, request):
            ctx.db.insert("log", [{"line": 1 / request.input}])

        def on_error(self, ctx, error):
            ctx.db.insert("log", [{"line": f"{error.phase} {error.type} {error.requests}"}])

        def on_end(self, ctx):
            ctx.db.insert("log", [{"line": f"{ctx.job.status} {ctx.job.outcome}"}])

    db.execute("CREATE TABLE log (line TEXT)")
    run(Logged, records=[0, 0], db=db.url)
    assert db.column("SELECT line FROM log") == ["execute ZeroDivisionError [1, 2]", "Completed Errors"]


def test_jobs_and_emails_take_effect_only_with_the_commit():
    class Follow(Queueable):
        number: int

        def execute(self, ctx):
            ctx.email("ops@example.com", f"Number {self.number}", "Done.")

    class Lead(RequestJob):
        def process(self, ctx, request):
            ctx.enqueue(Follow(number=request.number))
            assert request.input

        def finish(self, ctx):
            if ctx.job.parent is None:
                ctx.submit(Lead(), requests=[{"input": True}], batch_size=7)

    ran = run(Lead, records=[False, True])
    assert [(child.job.job, child.job.outcome) for child in ran.children] == [
        ("Follow", "Success"),
        ("Lead", "Success"),
    ]
    assert ran.children[1].job.options.batch_size == 7
    assert sorted(email.subject for email in ran.emails) == ["Number 1", "Number 2"]


def test_what_the_closing_hooks_store_outlives_the_records_of_a_start_that_failed():
    class Halfway(Batchable):
        def start(self, ctx):
            yield from range(30_000)
            raise RuntimeError

        def execute(self, ctx, records):
            pass

        def on_error(self, ctx, error):
            ctx.email("ops@example.com", error.type, "")

    assert [email.subject for email in run(Halfway).emails] == ["RuntimeError"]
