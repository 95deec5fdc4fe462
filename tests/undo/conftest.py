import pytest

from tests.support import undo_jobs


class Runner:
    """A service on one database, which runs undoable jobs and undoes them."""

    def __init__(self, service, db):
        self.service, self.client, self.db = service, service.client, db

    def run(self, *steps, job="Steps", params=None, **options):
        return self.service.run(job, params, **({"records": steps} if steps else {}) | {"undoable": True} | options)

    def undo(self, job, **options):
        return self.client.wait(self.client.undo(job.id, **options).id, 60)

    def problems(self, job):
        return [(each.error_type, each.message) for each in self.client.requests(job.id, status="Failed")]

    def round_trip(self, *steps, undo=None, **options):
        """Run a job that changes something, undo it to the first dump, and undo that to the second."""
        first = self.db.dump()
        job = self.run(*steps, **options)
        assert (job.outcome, job.extended_status) == ("Success", None)
        assert (second := self.db.dump()) != first
        undone = self.undo(job, **undo or {})
        assert (undone.outcome, self.problems(undone), self.db.dump()) == ("Success", [], first)
        redone = self.undo(undone, **undo or {})
        assert (redone.outcome, self.problems(redone), self.db.dump()) == ("Success", [], second)
        return job, undone

    def trigger(self, name, event, table, body):
        if not self.db.is_postgres:
            return self.db.execute(f"CREATE TRIGGER {name} {event} ON {table} BEGIN {body}; END")
        return self.db.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$",
            f"CREATE TRIGGER {name} {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()",
        )


@pytest.fixture
def runner_on(local):
    return lambda db, **settings: Runner(local(jobs=[undo_jobs.__file__], db=db, **settings), db)


@pytest.fixture
def runner(runner_on, db):
    return runner_on(db)
