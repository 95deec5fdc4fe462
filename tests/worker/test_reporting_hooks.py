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
        atexit.register(pathlib.Path("flushed").touch)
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
