"""Random jobs over related tables are run and undone, both with kills, and judged by the database's own rows."""

import os
import random

import pytest

from tests.support import undo_jobs

SEEDS = [int(seed) for seed in os.environ.get("UNDO_SEEDS", "1").split()]
SCHEMA = (
    "CREATE TABLE shop (id int PRIMARY KEY, name text, n int NOT NULL DEFAULT 0)",
    "CREATE TABLE sale (id int PRIMARY KEY, name text, n int NOT NULL DEFAULT 0, "
    "shop int REFERENCES shop ON DELETE CASCADE, via int REFERENCES shop ON DELETE SET NULL)",
    "CREATE TABLE line (id int PRIMARY KEY, name text, n int NOT NULL DEFAULT 0, "
    "sale int REFERENCES sale ON DELETE CASCADE, code int UNIQUE)",
    *(f"INSERT INTO shop (id) VALUES ({id})" for id in range(20)),
    "INSERT INTO sale (id, shop, via) SELECT a.id * 3 + b.id, a.id, 19 - a.id FROM shop AS a, shop AS b WHERE b.id < 3",
    "INSERT INTO line (id, sale, code) SELECT id, id, id FROM sale",
)
TABLES = ("shop", "sale", "line")


def random_step(chance, number):
    table, id, other = chance.choice(TABLES), chance.randrange(60), chance.randrange(20)
    if chance.random() < 0.08:
        return chance.choice(
            [
                f"DELETE FROM {table} WHERE id = {id}",
                {"verb": "delete", "table": table, "rows": [{"id": id}], "key": "id"},
            ]
        )
    return chance.choice(
        [
            f"UPDATE {table} SET n = n + 1 WHERE id BETWEEN {id} AND {id + 2}",
            {"verb": "update", "table": table, "rows": [{"id": id, "name": f"by {number}"}], "key": "id"},
            {"verb": "upsert", "table": table, "rows": [{"id": id + 15, "n": number}], "key": "id"},
            f"INSERT INTO sale (id, shop) SELECT {1000 + number}, id FROM shop WHERE id = {id}",
            f"UPDATE sale SET shop = (SELECT max(id) FROM shop WHERE id <= {other + 10}) WHERE id = {id}",
            [f"UPDATE line SET code = NULL WHERE code = {other}", f"UPDATE line SET code = {other} WHERE id = {id}"],
        ]
    )


def rows_of(db):
    return {(table, row[0]): row for table in TABLES for row in db.execute(f"SELECT * FROM {table}")}


def through_kills(service, job):
    for share in (0.2, 0.6):
        for view in service.client.watch(job.id):
            if view.requests and view.pending <= view.requests * (1 - share):
                break
        service.crash_and_restart()
    return service.client.wait(job.id, 120)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_random_job_is_undone_to_the_first_dump_and_later_edits_survive(process, db, seed):
    chance = random.Random(seed)
    db.execute(*SCHEMA)
    service = process(jobs=[undo_jobs.__file__], db=db)
    client, first_dump, first = service.client, db.dump(), rows_of(db)
    steps = [random_step(chance, number) for number in range(240)]
    job = through_kills(
        service, client.submit(chance.choice(["Steps", "EachStep"]), records=steps, undoable=True, batch_size=3)
    )
    assert job.outcome == "Success"
    second = rows_of(db)
    undo = through_kills(service, client.undo(job.id, batch_size=2))
    assert (undo.outcome, db.dump()) == ("Success", first_dump)

    redo = client.wait(client.undo(undo.id, threads=2, batch_size=20).id)
    assert (redo.outcome, rows_of(db)) == ("Success", second)
    edited = chance.sample(sorted(key for key in first.keys() & second.keys() if key[0] != "line"), 12)
    db.execute(*(f"UPDATE {table} SET n = -5 WHERE id = {id}" for table, id in edited))
    last = client.wait(client.undo(redo.id).id)
    expected = {key for key in edited if first[key][2] != second[key][2]}
    failed = list(client.requests(last.id, status="Failed"))
    now = rows_of(db)
    assert all(now[key][2] == -5 for key in edited)
    # A new parent also stays while a row that was left alone refers to it.
    assert {(each.input["table"], each.key) for each in failed if "gained" not in each.message} == expected
    assert {key for key in first if now.get(key) != first[key]} == set(edited)
