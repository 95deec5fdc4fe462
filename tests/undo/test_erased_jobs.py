"""An undoable job whose changes were erased must write no more, since that could not be undone."""

from datetime import timedelta

import pytest

from batchwright.refusal import WrongStatus


def test_a_job_whose_changes_were_erased_cannot_be_retried(runner_on, sqlite):
    runner = runner_on(sqlite.with_items(1), at="2027-01-01T00:00Z", undo_days=1)
    job = runner.run("UPDATE item SET done = 1", "UPDATE item SET name = 'late', extra = 1", batch_size=1, isolate=True)
    sqlite.execute("ALTER TABLE item ADD extra int")
    runner.service.set_clock(timedelta(days=2))
    runner.service.restart()
    with pytest.raises(WrongStatus, match="have been erased"):
        runner.client.retry(job.id)
    assert sqlite.names() == {"item": 1}
