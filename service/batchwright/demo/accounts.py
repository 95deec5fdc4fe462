"""Sample accounts, the same every time.

To write them to a file: python -m batchwright.demo.accounts accounts.sqlite [rows]
"""

import random
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

TABLE = """
CREATE TABLE Account (
    Id INTEGER PRIMARY KEY, Name TEXT NOT NULL, Type TEXT NOT NULL, County TEXT NOT NULL,
    AnnualRevenue BIGINT, Tier TEXT
)
"""
_PLACES = ["Alder", "Birch", "Cedar", "Delta", "Ember", "Fjord", "Granite", "Harbour", "Iris", "Juniper", "Kestrel"]
_TRADES = ["Foods", "Freight", "Glass", "Labs", "Media", "Mills", "Motors", "Optics", "Print", "Timber"]
_COUNTIES = ["Cork", "Clare", "Donegal", "Dublin", "Galway", "Kerry", "Limerick", "Mayo", "Sligo", "Wexford"]


def accounts(count: int) -> Iterator[tuple[int, str, str, str, int | None]]:
    rng = random.Random(1)
    for id in range(1, count + 1):
        name = f"{rng.choice(_PLACES)} {rng.choice(_TRADES)} {id}"
        revenue = None if rng.random() < 0.01 else int(rng.lognormvariate(13.5, 1.6))
        yield id, name, "Customer" if id % 4 else "Prospect", rng.choice(_COUNTIES), revenue


def create_accounts(path: Path, count: int) -> None:
    path.touch(exist_ok=False)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(TABLE)
        database.executemany("INSERT INTO Account VALUES (?, ?, ?, ?, ?, NULL)", accounts(count))
        database.execute("CREATE INDEX AccountByCounty ON Account (County)")


if __name__ == "__main__":
    if not sys.argv[1:] or Path(sys.argv[1]).exists() or not Path(sys.argv[1]).parent.is_dir():
        sys.exit("Name a new SQLite file for the accounts, in a folder that exists.")
    create_accounts(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100_000)
