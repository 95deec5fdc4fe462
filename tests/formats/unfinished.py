"""Fixtures of a service that was killed at work, with its data folder and the user's database.

`python -m tests.formats.unfinished` records them with the installed version, under the number of its format.

A ledger names its databases, and its hashes fix those names. So the SQLite file always has one path, and the
PostgreSQL URL has no host or port, which come from the environment.
"""

import fcntl
import shutil
import signal
import subprocess
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from batchwright_events.store import FORMAT
from tests.support.databases import Database, Postgres
from tests.support.gate import Gate
from tests.support.programs import find_program
from tests.support.services import ENVIRONMENT, Process

HERE, HOME = Path(__file__).parent, Path("/tmp/batchwright-fixture")
ROWS = 200

_URL = "postgresql:///crm"


@contextmanager
def home(server):
    """Give this process the fixed folder and, if there is a PostgreSQL server, an empty database in it."""
    with HOME.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(HOME, ignore_errors=True)
        HOME.mkdir()
        shutil.copy(HERE / "jobs.py", HOME)
        variables = {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": "postgres"} if server else {}
        try:
            with patch.dict(ENVIRONMENT, variables):
                yield server.create_database("crm") if server else Database(HOME / "crm.sqlite")
        finally:
            shutil.rmtree(HOME)


def serve(db):
    where = {"db": Database(_URL), "ledger": _URL} if db.is_postgres else {"db": db}
    return Process(HOME / "data", jobs=[HOME / "jobs.py"], **where)


def archive_of(format, db):
    return HERE / str(format) / f"unfinished-{'postgres' if db.is_postgres else 'sqlite'}.tar.xz"


def unpack(format, db):
    with tarfile.open(archive_of(format, db)) as archive:
        archive.extractall(HOME, filter="data")
    if db.is_postgres:
        db.run_script((HOME / "crm.sql").read_bytes())


def record(db):
    db.execute(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT, chunks INTEGER, requests INTEGER, tally INTEGER)",
        "CREATE TABLE stamp (job TEXT)",
        "INSERT INTO item VALUES " + ", ".join(f"({id}, 'item', 0, 0, 0)" for id in range(1, ROWS + 1)),
        "UPDATE item SET name = 'killed' WHERE id = 190",
    )
    gate = Gate()
    with patch.dict(ENVIRONMENT, RECORDING_GATE=str(gate.port)):
        service = serve(db)
    client = service.client
    (HOME / "auditor-token").write_text(client.create_token("auditor", "viewer").token)
    service.until(client.submit("Tally", batch_size=10, pause_after=50).id, "Paused")
    client.submit("Requests", rate_limit=10_000)
    gate.next()
    client.submit("Chunks", batch_size=1)
    gate.next()
    client.create_schedule("every minute", "* * * * *", {"job": "Stamp"})
    recorded = [client.job(id).succeeded for id in ("JOB-000002", "JOB-000003")]
    service.stop(signal.SIGKILL)
    [committed] = db.execute("SELECT sum(requests), sum(chunks) FROM item")
    if not all(in_ledger < in_database for in_ledger, in_database in zip(recorded, committed, strict=True)):
        raise SystemExit("A job had no unsettled receipt when it was killed. Record again.")
    if db.is_postgres:
        subprocess.run([find_program("pg_dump"), "--no-owner", f"--file={HOME}/crm.sql", db.url], check=True)
    archive_of(FORMAT, db).parent.mkdir(exist_ok=True)
    with tarfile.open(archive_of(FORMAT, db), "w:xz") as archive:
        for path in sorted(set(HOME.iterdir()) - {HOME / "jobs.py"}):
            archive.add(path, path.name)


if __name__ == "__main__":
    with closing(Postgres()) as postgres:
        for server in (None, postgres):
            with home(server) as db:
                record(db)
