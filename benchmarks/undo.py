"""The accounts job as it is, with `undoable`, and its undo."""

from contextlib import closing

from batchwright.demo.accounts import create_accounts
from benchmarks.databases import postgres_accounts
from benchmarks.measuring import compare, rate, rate_of, scratch, service
from tests.support.databases import Database, Postgres

ROWS = 200_000


def _undo_rate(running):
    [job, *_] = running.client.jobs()
    return rate_of(running, lambda: running.client.undo(job.id))


def _compare(kind, fresh):
    undo_rates = []

    def plain():
        with service(db=fresh()) as running:
            return rate(running, "AccountTiers")

    def undoable():
        with service(db=fresh()) as running:
            measured = rate(running, "AccountTiers", undoable=True)
            undo_rates.append(_undo_rate(running))
            return measured

    compare(f"Update {ROWS:,} {kind} rows", {"plain": plain, "undoable": undoable, "its undo": undo_rates.pop})


def _sqlite_accounts(folder, rows):
    for file in folder.glob("accounts.sqlite*"):
        file.unlink()
    create_accounts(folder / "accounts.sqlite", rows)
    return Database(folder / "accounts.sqlite")


def speed():
    with scratch() as folder:
        _compare("SQLite", lambda: _sqlite_accounts(folder, ROWS))
    with closing(Postgres(durable=True)) as server:
        _compare("PostgreSQL", lambda: postgres_accounts(server, ROWS))


def size():
    for rows in (100_000, 1_000_000):
        with scratch() as folder, service(db=_sqlite_accounts(folder, rows)) as running:
            rate(running, "AccountTiers", undoable=True)
            running.stop()
            ledger_bytes = (running.folder / "ledger.sqlite").stat().st_size
            running.start()
            _undo_rate(running)
            peak = running.peak_memory_mb()
        print(
            f"{rows:,} undoable rows: the whole ledger takes {ledger_bytes / rows:.1f} bytes a row; in the undo the "
            f"service peaks at {peak.service_mb:.0f} MB and a worker at {peak.largest_worker_mb:.0f} MB"
        )
