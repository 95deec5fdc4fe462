"""The example project, driven through manage.py and judged by its database."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.services import ENVIRONMENT, ROOT, command

ORDERS = int(os.environ.get("ORDERS", 3_000))
KILLS = int(os.environ.get("KILLS", 2))
TOTALS = "SELECT cents, count(*) FROM shop_order GROUP BY 1"
UNTOUCHED = "SELECT id, customer_id, status, CAST(details AS text), placed_at FROM shop_order ORDER BY id"


class Shop:
    def __init__(self, folder, db):
        self.folder = shutil.copytree(ROOT / "examples/django_shop", folder / "shop")
        self.environment = {"SHOP_DATABASE": db.url}
        self.manage("migrate")

    def start(self, *args):
        arguments, environment = [sys.executable, "manage.py", *map(str, args)], ENVIRONMENT | self.environment
        return subprocess.Popen(arguments, cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True)

    def manage(self, *args):
        with self.start(*args) as process:
            output = process.communicate()[0]
        assert process.returncode == 0, output
        return output


@pytest.mark.slow
def test_reprice_changes_nothing_as_a_dry_run_and_each_row_once_through_kills(db, tmp_path):
    shop = Shop(tmp_path, db)
    shop.manage("batchwright", "run", "AddOrders", "-p", f"count={ORDERS}")
    before, untouched = db.dump(), db.execute(UNTOUCHED)
    assert "100 → 101" in shop.manage("batchwright", "run", "Reprice", "--dry-run", "--sample", 10)
    assert db.dump() == before
    for kill in range(1, KILLS + 1):
        with shop.start("batchwright", "run", "Reprice", "--batch-size", 50) as process:
            while db.value("SELECT count(*) FROM shop_pricechange") < kill * ORDERS // (2 * KILLS):
                with pytest.raises(subprocess.TimeoutExpired):
                    process.wait(0.02)
            process.kill()
    assert "Completed / Success" in shop.manage("batchwright", "run", "Reprice")
    assert db.execute(TOTALS) == [(101, ORDERS)]
    assert db.execute("SELECT count(*), count(DISTINCT order_id) FROM shop_pricechange") == [(ORDERS, ORDERS)]
    assert db.execute(UNTOUCHED) == untouched


@pytest.mark.slow
def test_an_undo_takes_back_what_the_orm_and_its_signals_wrote(db, tmp_path):
    shop = Shop(tmp_path, db)
    empty = db.dump()
    shop.manage("batchwright", "run", "AddOrders", "-p", "count=300", "--undoable")
    filled = db.dump()
    assert "shop_order: 300 updated" in shop.manage("batchwright", "run", "Reprice", "--undoable")
    shop.manage("batchwright", "undo", 2)
    assert db.dump() == filled
    shop.manage("batchwright", "undo", 1, "--batch-size", 70)
    assert db.dump() == empty
    assert "No changes detected" in shop.manage("makemigrations", "--check")


LATE = """
import os
from batchwright import Batchable

class Late(Batchable):
    def start(self, ctx):
        return [1]

    def execute(self, ctx, records):
        ctx.db.query("SELECT 1")
        import django
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        django.setup()
        from shop.models import Customer
        Customer.objects.create(name="late")
"""


def test_without_the_app_the_orm_is_covered_on_the_jobs_database_and_refused_on_another(sqlite, tmp_path):
    shop = Shop(tmp_path, sqlite)
    (shop.folder / "late.py").write_text(LATE)
    (other := tmp_path / "other.sqlite").touch()

    def run(*args):
        return command("run", "late.py", "--new", *args, cwd=shop.folder, env=shop.environment).stdout

    assert "would not be in the chunk's transaction" in " ".join(run("--db", other).split())
    assert "Success" in run("--db", sqlite.url, "--dry-run")
    assert sqlite.column("SELECT name FROM shop_customer") == []
    assert "Success" in run("--db", sqlite.url)
    assert sqlite.column("SELECT name FROM shop_customer") == ["late"]


EARLY_THREADS = """
from multiprocessing.pool import ThreadPool
from batchwright import Batchable
from shop.models import Customer

pool = ThreadPool(1)

class Early(Batchable):
    def start(self, ctx):
        return ["a"]

    def execute(self, ctx, names):
        pool.map(lambda name: Customer.objects.create(name=name), names)
"""


def test_a_write_from_a_thread_that_was_started_at_import_is_refused(sqlite, tmp_path):
    shop = Shop(tmp_path, sqlite)
    (shop.folder / "early.py").write_text(EARLY_THREADS)
    with shop.start("batchwright", "run", "early.py") as process:
        assert "its thread was not started by the job" in " ".join(process.communicate()[0].split())
    assert sqlite.column("SELECT name FROM shop_customer") == []
