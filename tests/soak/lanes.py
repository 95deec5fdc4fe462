"""The work that the faults interrupt, and how it is judged.

A lane runs one scenario after another on a database of its own. A scenario is a generator that yields while its job
runs, and judges the job as soon as it has ended, so that the job can then be pruned.
"""

import itertools
from collections import Counter
from datetime import UTC, datetime

import pytest

from batchwright.refusal import WrongStatus
from batchwright_events.statuses import ENDED

ROWS, PAID_ROWS = 1_000, 200
COLUMNS = ("stateful", "threaded", "requests", "callouts", "undoable", "paid", "sqlalchemy", "django")
BLAMED = {"Timeout", "WorkerCrashed"}  # A request fails like this if it is killed twice or frozen past its time-out.


class Lane:
    def __init__(self, soak, name, database, scenarios):
        self._soak, self._client, self._name, self._database = soak, soak.service.client, name, database
        self._scenarios, self._scenario, self._rounds = itertools.cycle(scenarios), None, len(scenarios)
        self.began_at, self.restores, self.job = datetime.now(UTC), 0, None
        database.with_items(ROWS).execute(
            *(f"ALTER TABLE item ADD {column} INTEGER DEFAULT 0" for column in COLUMNS),
            "CREATE TABLE total AS SELECT 0 AS seen, 0 AS queueables",
            "CREATE TABLE note (id TEXT PRIMARY KEY, item INTEGER REFERENCES item, text TEXT)",
            "CREATE TABLE tag (id TEXT PRIMARY KEY, note TEXT REFERENCES note ON DELETE CASCADE)",
            "CREATE INDEX note_by_item ON note (item)",
            "CREATE INDEX tag_by_note ON tag (note)",
        )
        self._counts = self._read_counts()

    def advance(self, *, is_closing=False):
        """Go on as far as is possible now. Return False once a closing lane has run each scenario and is idle."""
        while not (self._scenario and next(self._scenario, False) is None):
            if is_closing and self._rounds <= 0:
                self._scenario = None
                return False
            self._scenario, self._rounds = self._run(next(self._scenarios)), self._rounds - 1
        return True

    def _run(self, scenario):
        self.began_at, self.restores = datetime.now(UTC), 0
        yield from getattr(self, scenario)()
        self._soak.judged["across a restore" if self.restores else scenario] += 1

    def chain(self):
        [(seen, queueables)] = self._database.execute("SELECT * FROM total")
        id, ends = self._submit("Chain"), []
        while id:
            ends.append((yield from self._finish(id)))
            [id] = [child.id for child in self._client.jobs(parent=id)] or [None]
        assert [views[0].job for views in ends] == ["Chain", "Threaded", "Requests", "Callouts", "Receipt"]
        assert ends[2][-1].counters == {"seen": ROWS}
        self.check_added("stateful", "threaded", "requests", "callouts")
        # `finish` ran when the job first completed, before any request that was blamed for a fault was retried.
        seen += next(view.succeeded for view in ends[0] if view.status == "Completed")
        assert self.restores or self._database.execute("SELECT * FROM total") == [(seen, queueables + 1)]

    def undo(self):
        self._database.execute(
            "DELETE FROM tag",
            "DELETE FROM note",
            "INSERT INTO note SELECT 'note ' || id, id, 'old' FROM item WHERE id % 10 = 1",
            "INSERT INTO tag SELECT 'tag of ' || id, id FROM note",
        )
        first_dump = self._database.dump()
        yield from self._finish(id := self._submit("Rearrange"))
        self.check_added("undoable")
        has_lost_changes = self.restores
        yield from self._finish(self._client.undo(id, batch_size=10).id)
        # A restore during the undo itself is no excuse, since a row that is already restored is Skipped.
        if not has_lost_changes:
            dump = self._database.dump()
            assert dump == first_dump, (self._name, id, sorted(set(dump) ^ set(first_dump))[:10])
        self._counts = self._read_counts()

    def pay(self):
        api, path = self._soak.api, f"/{self._name}/{self.began_at.timestamp()}"
        id = self._submit("Pay", {"url": api.url + path, "rows": PAID_ROWS}, budget={"calls": PAID_ROWS // 2})

        def raise_budget(job):
            budget = job.options.budget["calls"]
            assert job.spent["calls"] == budget, job
            assert self.restores or api.charges(path) <= budget, (job, api.charges(path))
            self._client.change(id, budget={"calls": budget + PAID_ROWS})

        job = (yield from self._finish(id, raise_budget))[-1]
        self.check_added("paid", up_to=PAID_ROWS)
        receipts = api.receipts[path]
        for row, receipt in self._database.execute(f"SELECT id, name FROM item WHERE id <= {PAID_ROWS}"):
            assert receipt in receipts[row], (id, row)
        assert job.options.budget["calls"] > PAID_ROWS, job
        if not self.restores:
            assert api.charges(path) <= job.spent["calls"] <= job.options.budget["calls"], job
            twice = {row for row, given in receipts.items() if len(given) > 1}
            listed = {request.key for request in self._client.requests(id, repeated=True)}
            assert twice <= listed, (id, twice - listed)
            self._soak.figures.update({"paid records": PAID_ROWS, "charged twice": len(twice)})

    def sqlalchemy(self):
        yield from self._finish(self._submit("WithSqlalchemy"))
        self.check_added("sqlalchemy")

    def django(self):
        yield from self._finish(self._submit("WithDjango"))
        self.check_added("django")

    def check_added(self, *columns, up_to=ROWS):
        """These columns must have grown by 1, or by at most 1 more for each restore, and no other may have changed."""
        before, self._counts = self._counts, self._read_counts()
        assert self._counts.keys() == before.keys()
        wrong = {}
        for (id, column), count in self._counts.items():
            allowed = range(1, 2 + self.restores) if column in columns and id <= up_to else [0]
            if (added := count - before[id, column]) not in allowed:
                wrong[id, column] = added
        assert not wrong, (self._name, self.job, len(wrong), list(wrong.items())[:20])

    def _read_counts(self):
        rows = self._database.execute(f"SELECT id, {', '.join(COLUMNS)} FROM item")
        return {(id, column): count for id, *counts in rows for column, count in zip(COLUMNS, counts, strict=True)}

    def _submit(self, job, params=None, **options):
        return self._client.submit(job, {"database": self._name, **(params or {})}, **options).id

    def _finish(self, id, raise_budget=None):
        """Yield until the job has succeeded, resuming it whenever it stops. Return its view at each of its ends."""
        self.job, ends = id, []
        while not ends or ends[-1].outcome != "Success":
            job = self._client.job(id)
            if job.status in ENDED:
                ends.append(job)
            if job.outcome == "Success":
                self._note(job)
            elif job.status in (*ENDED, "Paused"):
                self._resume(job, raise_budget)
            else:
                yield
        return ends

    def _resume(self, job, raise_budget):
        if job.outcome:
            errors = self._client.errors(job.id)
            types = {error.error_type for error in errors}
            # An undo's other rows may be waiting for the one that was blamed.
            assert types & BLAMED if job.undoes else types and types <= BLAMED, (job, errors)
            self._soak.figures["requests blamed for a fault, and retried"] += job.failed
        elif job.stop_reason == "Budget":
            raise_budget(job)
        else:
            assert job.stop_reason == "Restored", job
            with pytest.raises(WrongStatus, match="allow_repeats"):
                self._client.resume(job.id)
        self._client.resume(job.id, retry_failed=bool(job.outcome), allow_repeats=bool(self.restores))

    def _note(self, job):
        """Add the job to the figures, and its pauses and ends to what the receiver must get."""
        types = Counter()
        for event in self._client.events(job=job.id):
            types[event.type] += 1
            if event.type != "job.status_changed":
                continue
            if (status := event.data["status"]) in (*ENDED, "Paused"):
                self._soak.receiver.expected.add(
                    (job.id, "job.paused" if status == "Paused" else "job.ended", event.at)
                )
        self._soak.figures.update({"jobs": 1, "requests": job.requests, "attempts lost": types["attempt.lost"]})
