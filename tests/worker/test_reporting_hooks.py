"""What hooks need in order to report to another service."""

from batchwright import AllowsCallouts, Hooks, RequestJob
from batchwright.testing import run
from tests.support.services import command

EXITING = """
import atexit, pathlib
from batchwright import RequestJob

class Trace(RequestJob):
    def start(self, ctx):
        return [1]

    def process(self, ctx, request):
        atexit.register(lambda: print("flushing") or pathlib.Path("flushed").touch())
"""

WITH_SENTRY = """
import sentry_sdk, threading
from batchwright import Queueable

sentry_sdk.init(auto_enabling_integrations=False)

class Write(Queueable):
    def execute(self, ctx):
        threading.Thread(target=ctx.db.execute, args=["UPDATE item SET done = 1"]).start()
"""


def test_service_wide_hooks_call_out_once_for_a_cause_with_the_exception_and_the_end(web):
    class Report(Hooks, AllowsCallouts):
        def on_error(self, ctx, error):
            ctx.http.post(web.url, content=repr(error.exception))

        def on_end(self, ctx):
            ctx.http.post(web.url, content=str(ctx.job.ended_at >= ctx.job.started_at))

    class Break(RequestJob):
        def process(self, ctx, request):
            raise KeyError("price")

    assert run(Break(), records=range(5), batch_size=1, hooks=Report()).job.warnings == []
    assert [call.body for call in web.calls] == [b"KeyError('price')", b"True"]


def test_a_worker_runs_its_exit_functions(tmp_path):
    (tmp_path / "jobs.py").write_text(EXITING)
    assert command("run", "jobs.py", cwd=tmp_path).returncode == 0
    assert (tmp_path / "flushed").exists()


def test_a_thread_of_job_code_runs_though_sentry_wraps_it(sqlite, tmp_path):
    (tmp_path / "jobs.py").write_text(WITH_SENTRY)
    assert command("run", "jobs.py", "--db", sqlite.with_items(1).url, cwd=tmp_path).returncode == 0
    assert sqlite.value("SELECT done FROM item") == 1
