"""A job's code changes at a resume, a retry or a restart, and at no other time."""

import os
import signal

import pytest

from tests.support.services import command

JOB = """
import importlib
from batchwright import RequestJob
from tests.support.gate import hold

class Say(RequestJob):
    gate: int = 0

    def process(self, ctx, request):
        if request.input == "hold":
            return hold(self.gate)
        {}
        return WORD
"""
IMPORTS = {
    "at the top": "",
    "in the method": "from words import WORD",
    "through a package": "from kit.inner import WORD",
    "by name": "WORD = importlib.import_module('wo' + 'rds').WORD",
}


@pytest.fixture
def write_code(tmp_path):
    def write(word, how="in the method"):
        (tmp_path / "kit").mkdir(exist_ok=True)
        (tmp_path / "kit/inner.py").write_text("from .deep import WORD")
        (tmp_path / "kit/deep.py").write_text("from words import WORD")
        (tmp_path / "words.py").write_text(f"WORD = {word!r}")
        code = ("" if IMPORTS[how] else "from words import WORD") + JOB.format(IMPORTS[how])
        (tmp_path / "say.py").write_text(code)
        return [str(tmp_path / "say.py")]

    return write


def words(client, id):
    return [request.message for request in client.requests(id) if request.message]


@pytest.mark.parametrize("how", IMPORTS)
def test_an_edit_does_not_reach_a_job_through_a_new_worker(local, write_code, gate, how):
    service = local(jobs=write_code("old", how))
    client = service.client
    id = client.submit("Say", {"gate": gate.port}, records=["hold", 2, 3, 4, 5], batch_size=1).id
    held = gate.next()
    write_code("new", how)
    later = service.run("Say", records=[1])
    client.change(id, threads=3)
    os.kill(held.pid, signal.SIGKILL)
    gate.open()
    job = client.wait(id)
    assert (words(client, id), words(client, later.id)) == (["old"] * 4, ["new"])
    assert (job.warnings, len(job.fingerprints), job.fingerprint != later.fingerprint) == ([], 1, True)


def test_a_resume_takes_the_mended_code_and_says_so(local, write_code, tmp_path):
    service = local(jobs=write_code("old"))
    client = service.client
    id = client.submit("Say", records=range(5), pause_after=2).id
    old = service.until(id, "Paused").fingerprint
    write_code("new")
    job = client.wait(client.resume(id).id)
    assert (words(client, id), job.fingerprints) == (["old"] * 2 + ["new"] * 3, [old, job.fingerprint])
    assert "code changed" in job.warnings[0]
    assert [(each.fingerprint, each.numbers) for each in client.report(id).code] == [
        (old, [(1, 2)]),
        (job.fingerprint, [(3, 5)]),
    ]
    service.stop()
    shown = command("report", 1, cwd=tmp_path).stdout
    assert ("code changed" in shown, "3–5" in shown) == (True, True)


def test_a_job_that_waits_for_a_broken_file_goes_on_once_it_is_mended(local, write_code, tmp_path):
    service = local(jobs=write_code("old"))
    client = service.client
    id = client.submit("Say", records=[1], start=False).id
    (tmp_path / "say.py").write_text("oops(")
    client.start(id)
    assert "SyntaxError" in service.until(id, "Scheduled").waiting_for.detail
    write_code("new")
    assert (client.wait(id).warnings, words(client, id)) == ([], ["new"])


def test_a_file_that_nothing_foretold_is_not_taken_once_it_has_changed(local, tmp_path, gate):
    (hidden := tmp_path / "a/b/c").mkdir(parents=True)
    late = f"import sys; sys.path.append({str(hidden)!r}); from hidden import WORD"
    (tmp_path / "say.py").write_text(JOB.format(late))
    service = local(jobs=[str(tmp_path / "say.py")])
    client = service.client
    id = client.submit("Say", {"gate": gate.port}, records=["hold", 2], batch_size=1).id
    gate.next()
    (hidden / "hidden.py").write_text("WORD = 'new'")
    gate.open()
    job = client.wait(id)
    assert (job.status, job.pending, "hidden.py was changed" in job.extended_status) == ("Failed", 1, True)
    assert (client.wait(client.resume(id).id).outcome, words(client, id)) == ("Success", ["new"])
