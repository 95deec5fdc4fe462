"""The example shop's Reprice beside a loop that makes the same ORM calls, with a transaction for each 200."""

import json
from contextlib import closing
from datetime import datetime

from benchmarks.measuring import compare, scratch
from tests.django.test_manage import Shop
from tests.support.databases import Database, Postgres

ORDERS = 50_000
LOOP = """
import time
from django.conf import settings
from django.db import transaction
from shop.models import Order

settings.DEBUG = False
began, orders = time.perf_counter(), Order.objects.filter(status="open").select_related("customer").order_by("pk")
rest = orders
while True:
    with transaction.atomic():
        if not (chunk := list(rest[:200])):
            break
        for order in chunk:
            order.cents += 1
            order.save()
    rest = orders.filter(pk__gt=chunk[-1].pk)
print(time.perf_counter() - began)
"""


def _compare(title, database, folder):
    shop = Shop(folder, database)
    shop.manage("batchwright", "run", "AddOrders", "-p", f"count={ORDERS}")

    def ours():
        database.execute("DELETE FROM shop_pricechange", "VACUUM", "ANALYZE")
        job = json.loads(shop.manage("batchwright", "run", "Reprice", "--json"))
        return (
            ORDERS
            / (datetime.fromisoformat(job["ended_at"]) - datetime.fromisoformat(job["created_at"])).total_seconds()
        )

    def loop():
        database.execute("DELETE FROM shop_pricechange", "VACUUM", "ANALYZE")
        return ORDERS / float(shop.manage("shell", "--verbosity=0", "--command", LOOP))

    compare(f"Save {ORDERS:,} Django instances on {title}", {"Batchwright": ours, "a hand-written loop": loop})


def django():
    with scratch() as folder:
        _compare("SQLite", Database(folder / "shop.sqlite"), folder)
    with scratch() as folder, closing(Postgres(durable=True)) as server:
        _compare("PostgreSQL", server.create_database(), folder)
