import shutil

import pytest

from batchwright import Refusal
from tests.support.services import command, verified


def test_a_restored_job_waits_until_someone_accepts_that_chunks_may_repeat(local, sqlite, gate, tmp_path):
    live = local(db=sqlite.with_items(30), stop_grace_s=60)
    ended = live.run("Echo", records=["fail"])
    running = live.client.submit("Append", {"gate": gate.port, "at": ["read 11"]}, batch_size=10).id
    new = live.client.submit("Append", start=False).id
    gate.next()
    backed_up = command("backup", "monday.ledger", cwd=tmp_path)
    gate.open()
    live.client.wait(running)
    assert [path.name for path in tmp_path.glob("monday*")] == ["monday.ledger"]
    assert (tmp_path / "monday.ledger").stat().st_mode & 0o777 == 0o600
    assert verified(live.folder, earlier_head=bytes.fromhex(backed_up.stdout.split("head ")[1][:64])).problems == []
    assert "exists" in command("backup", "monday.ledger", cwd=tmp_path).stderr
    assert "has a ledger already" in command("restore", "monday.ledger", cwd=tmp_path).stderr

    (tmp_path / "by hand").mkdir()
    shutil.copy(tmp_path / "monday.ledger", tmp_path / "by hand/ledger.sqlite")
    assert "is a backup" in command("resume", 2, "--data-dir", "by hand", cwd=tmp_path).stderr
    assert command("restore", "monday.ledger", "--data-dir", "restored", cwd=tmp_path).returncode == 0
    without_code = command("resume", 2, "--allow-repeats", "--data-dir", "restored", cwd=tmp_path)
    assert (without_code.returncode, "`jobs` in batchwright.toml" in without_code.stderr) == (2, True)
    restored = local(folder=tmp_path / "restored", db=sqlite)
    client = restored.client
    job = client.job(running)
    assert (job.stop_reason, "backup" in job.extended_status, client.job(ended.id)) == ("Restored", True, ended)
    for continue_job, id in [(client.resume, running), (client.resume, new), (client.retry, ended.id)]:
        with pytest.raises(Refusal, match="allow_repeats"):
            continue_job(id)
    assert (client.abort(new).status, sqlite.names()) == ("Aborted", {"item!": 30})
    with pytest.raises(Refusal, match="allow_repeats"):
        client.resume(new)
    assert client.wait(client.resume(running, allow_repeats=True).id).succeeded == 30


def test_a_stream_is_told_that_its_positions_have_been_used_again(local, tmp_path):
    live = local()
    live.run("Wait")
    command("backup", "monday.ledger", cwd=tmp_path)
    live.run("Wait")
    following = live.client.follow(job="JOB-000002")
    seen = next(event for event in following if event.data.get("status") == "Completed")
    live.stop()
    command("restore", "monday.ledger", "--data-dir", "restored", cwd=tmp_path)
    live.start(data_dir=str(tmp_path / "restored"))
    live.run("Wait")
    live.run("Wait")
    with pytest.raises(Refusal, match="restored from a backup"):
        next(following)
    assert next(live.client.follow(after=seen.position)).type == "ledger.restored"
    [now, after_it] = list(live.client.events(after=seen.position - 1))[:2]
    assert next(live.client.follow(after=now.position, hash=now.hash)) == after_it
    params, headers = {"after": now.position, "hash": now.hash}, {"Last-Event-ID": str(after_it.position)}
    with live.http.stream("GET", "/v1/events/stream", params=params, headers=headers) as reconnected:
        assert reconnected.status_code == 200
