"""Each test runs twice: with real commits, and within the test's own transaction."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import IntegrityError, close_old_connections, connection, models, transaction
from django.db.models import Count, F, Prefetch, Sum, Value, Window
from django.db.models.functions import Now, RowNumber, TruncMonth
from django.utils import timezone
from shop.batch_jobs import Reprice
from shop.models import Customer, Order, PriceChange

from batchwright import AllowsCallouts, Batchable, RequestJob
from batchwright.testing import run
from tests.support.web import Web

PLACED = datetime(2026, 1, 31, 23, 30, tzinfo=UTC)


@pytest.fixture(
    params=[
        pytest.param(commits, marks=pytest.mark.django_db(transaction=commits, databases="__all__"), id=name)
        for commits, name in [(True, "commits"), (False, "in a transaction")]
    ],
    autouse=True,
)
def orders():
    customer = Customer.objects.create(name="O'Hara 100%", discount=Decimal("0.10"))
    made = [Order(customer=customer, cents=n, details={"n": [n], "none": None}, placed_at=PLACED) for n in (1, 2, 3)]
    return Order.objects.bulk_create(made)


def cents():
    return sorted(Order.objects.values_list("cents", flat=True))


def over(source, act, *bases, before=None, **more):
    class Over(*([] if RequestJob in bases else [Batchable]), *bases):
        def start(self, ctx):
            return source()

        def before_job(self, ctx):
            if before:
                before()

        def execute(self, ctx, records):
            for record in records:
                act(ctx, record)

        def process(self, ctx, request):
            return act(ctx, request.input)

    return run(Over, **more)


def outcomes(ran):
    return [request.error_type or request.status for request in ran.requests]


def by_cents():
    return Order.objects.order_by("cents")


def raise_price(ctx, order):
    order.cents += 10
    order.save()


def test_rows_and_their_signals_writes_commit_and_are_counted():
    job = run(Reprice, batch_size=2).job
    assert (job.outcome, cents(), PriceChange.objects.count()) == ("Success", [2, 3, 4], 3)
    assert [(o.details, o.placed_at) for o in by_cents()] == [({"n": [n], "none": None}, PLACED) for n in (1, 2, 3)]
    assert job.usage.total["rows_written"] == 6


def test_a_dry_run_changes_nothing_and_shows_before_and_after():
    ran = run(Reprice, dry_run=True)
    assert (cents(), PriceChange.objects.count()) == ([1, 2, 3], 0)
    assert ran.job.dry_run.rows == {"shop_order": {"updated": 3}, "shop_pricechange": {"inserted": 3}}
    updates = [
        (change.before["cents"], change.after["cents"]) for change in ran.changes if change.table == "shop_order"
    ]
    assert sorted(updates) == [(1, 2), (2, 3), (3, 4)]


def test_the_orm_and_ctx_db_see_each_others_writes():
    def act(ctx, order):
        raise_price(ctx, order)
        rows = ctx.db.query("SELECT id, cents, placed_at FROM shop_order WHERE cents = :c", {"c": order.cents})
        assert isinstance(rows[0]["placed_at"], str) == (connection.vendor == "sqlite")
        rows[0]["cents"] *= 2
        ctx.db.update("shop_order", rows, key="id")
        order.refresh_from_db()
        assert order.cents > 20
        with connection.cursor() as cursor:
            cursor.execute("SELECT placed_at FROM shop_order")
            assert isinstance(cursor.fetchone()[0], datetime)

    assert (outcomes(over(by_cents, act)), cents()) == (["Succeeded"] * 3, [22, 24, 26])


@pytest.mark.parametrize("more", [{}, {"concurrency": 3}], ids=["together", "concurrent"])
def test_a_failed_request_is_undone_alone(more):
    def act(ctx, order):
        raise_price(ctx, order)
        if order.cents == 12:
            Customer.objects.create(id=order.customer_id)

    ran = over(by_cents, act, RequestJob, **more)
    assert (outcomes(ran), cents()) == (["Succeeded", "IntegrityError", "Succeeded"], [2, 11, 13])
    assert PriceChange.objects.count() == 2


def test_a_failed_record_is_not_written_by_a_later_bulk_update():
    class Bulk(Batchable):
        def start(self, ctx):
            return by_cents()

        def execute(self, ctx, orders):
            for order in orders:
                order.cents += 10
                if order.cents == 12:
                    ctx.fail(order, "No.")
            Order.objects.bulk_update(orders, ["cents"])

    assert (run(Bulk).job.failed, cents()) == (1, [2, 11, 13])


def test_atomic_is_a_savepoint():
    def act(ctx, order):
        with suppress(IntegrityError), transaction.atomic():
            raise_price(ctx, order)
            if order.cents == 12:
                Customer.objects.create(id=order.customer_id)
        close_old_connections()

    assert (outcomes(over(by_cents, act)), cents()) == (["Succeeded"] * 3, [2, 11, 13])


def swallow_an_error():
    with suppress(IntegrityError):
        Customer.objects.create(id=Customer.objects.get().id)


@pytest.mark.parametrize("end", [transaction.commit, lambda: transaction.set_rollback(True), swallow_an_error])
def test_job_code_cannot_end_or_spoil_the_transaction_unseen(end):
    ran = over(lambda: by_cents()[:1], lambda ctx, order: (raise_price(ctx, order), end()))
    assert (outcomes(ran), cents()) == (["UsageError"], [1, 2, 3])


def test_a_broken_deferred_foreign_key_fails_its_chunk():
    ran = over(by_cents, lambda ctx, order: Order.objects.filter(pk=order.pk).update(customer_id=999_999))
    assert (ran.job.failed, Order.objects.filter(customer_id=999_999).count()) == (3, 0)


@pytest.mark.parametrize(("dry_run", "expected"), [(False, [11]), (True, [])])
def test_on_commit_runs_only_for_what_committed(django_capture_on_commit_callbacks, dry_run, expected):
    seen = []

    def act(ctx, order):
        raise_price(ctx, order)
        with suppress(KeyError), transaction.atomic():
            transaction.on_commit(lambda: seen.append(Order.objects.get(pk=order.pk).cents))
            if order.cents == 12:
                raise KeyError
        assert order.cents != 13

    with django_capture_on_commit_callbacks(execute=True):
        over(by_cents, act, RequestJob, dry_run=dry_run)
    assert seen == expected


def test_a_callback_that_fails_after_the_commit_is_a_warning():
    def act(ctx, order):
        raise_price(ctx, order)
        transaction.on_commit(lambda: 1 / 0)

    job = over(by_cents, act).job
    assert (job.outcome, cents()) == ("Success", [11, 12, 13])
    assert ["ZeroDivisionError" in warning for warning in job.warnings] == [True] * (not connection.in_atomic_block)


def test_threads_and_the_async_orm_are_in_the_transaction():
    class Threaded(Batchable):
        def start(self, ctx):
            return by_cents()

        async def execute(self, ctx, orders):
            await Order.objects.aupdate(cents=F("cents") + 100)
            with ThreadPoolExecutor(3) as threads:
                list(threads.map(lambda n: Customer.objects.get_or_create(name=n), "abcdef"))
            assert await Customer.objects.acount() == 7
            assert not self.fails

        fails: bool = False

    assert (run(Threaded(fails=True)).job.failed, cents(), Customer.objects.count()) == (3, [1, 2, 3], 1)
    assert (run(Threaded).job.outcome, cents(), Customer.objects.count()) == ("Success", [101, 102, 103], 7)


def test_a_job_reads_then_calls_then_saves_and_may_not_call_after_saving():
    with closing(Web()) as web:

        def act(ctx, order):
            assert order.customer.name
            ctx.http.get(web.url)
            raise_price(ctx, order)
            if order.cents == 12:
                ctx.http.get(web.url)

        ran = over(by_cents, act, RequestJob, AllowsCallouts)
    assert (outcomes(ran), cents()) == (["Succeeded", "UsageError", "Succeeded"], [2, 11, 13])


def test_a_database_in_memory_is_covered_and_a_second_database_is_refused_by_name():
    ran = over(by_cents, lambda ctx, order: Customer.objects.using("memory").create(name="copy"))
    assert (ran.job.outcome, Customer.objects.using("memory").count()) == ("Success", 3)
    ran = over(by_cents, lambda ctx, order: (raise_price(ctx, order), Customer.objects.using("memory").create()))
    assert "cannot write to 'memory' too" in ran.requests[0].message
    assert (cents(), Customer.objects.using("memory").count()) == ([1, 2, 3], 3)


QUERYSETS = {
    "filters": lambda: by_cents().filter(customer__name__contains="'H", details__n__0__gt=1, placed_at__month=2),
    "decimal": lambda: by_cents().filter(customer__discount__gt=Decimal("0.05"), customer__name__endswith="%"),
    "slice": lambda: Order.objects.order_by("-cents")[1:],
    "only": lambda: by_cents().select_related("customer").only("cents", "customer__name"),
    "annotations": lambda: by_cents().annotate(month=TruncMonth("placed_at"), n=Count("changes")),
    "aggregate": lambda: Customer.objects.annotate(total=Sum("orders__cents")).filter(total__gt=5),
    "distinct": lambda: Customer.objects.filter(orders__cents__gt=0).distinct(),
    "prefetch": lambda: Customer.objects.prefetch_related(Prefetch("orders", by_cents()[:2], to_attr="first")),
    "values": lambda: by_cents().values("cents", "customer__name", "details"),
    "all values": lambda: by_cents().values(),
    "tuples": lambda: by_cents().annotate(twice=F("cents") * 2).values_list("twice", "placed_at"),
    "flat": lambda: by_cents().values_list("cents", flat=True),
    "named": lambda: by_cents().values_list("cents", "status", named=True),
    "none": lambda: Order.objects.none(),
}


def contents(record):
    if not hasattr(record, "_state"):
        return type(record).__name__, record
    return {name: value for name, value in vars(record).items() if name[0] != "_"}, list(record._state.fields_cache)


@pytest.mark.parametrize("name", QUERYSETS)
def test_records_are_what_the_queryset_itself_gives(name):
    seen = []
    ran = over(QUERYSETS[name], lambda ctx, record: seen.append(contents(record)), batch_size=2)
    assert (ran.job.outcome, ran.job.extended_status) == ("Success", None)
    assert seen == list(map(contents, QUERYSETS[name]()))
    assert seen or name == "none"


@pytest.mark.parametrize("annotations", [{}, {"twice": F("cents") * 2}], ids=["described", "from start"])
def test_the_filter_of_the_start_decides_what_is_skipped(annotations):
    limits = iter([3, 1, 1])

    def before():
        Order.objects.filter(cents=1).delete()
        Order.objects.filter(cents=2).update(status="paid")

    def source():
        late = timezone.now() + timedelta(days=1)
        return by_cents().annotate(**annotations).filter(status="open", cents__lte=next(limits), placed_at__lt=late)

    ran = over(source, raise_price, before=before)
    assert (outcomes(ran), cents()) == (["Skipped", "Skipped", "Succeeded"], [2, 13])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda: Customer.objects.filter(orders__cents__gt=0), "distinct()"),
        (lambda: Order.objects.values("status").annotate(n=Count("id")), "grouped"),
        (lambda: Order.objects.values("status").distinct(), "distinct() values"),
        (lambda: Order.objects.union(Order.objects.all()), "union()"),
        (lambda: Order.objects.annotate(n=Window(RowNumber())), "window"),
    ],
)
def test_a_queryset_without_a_key_for_each_row_is_refused(source, cause):
    job = over(source, raise_price).job
    assert (job.status, cause in job.extended_status) == ("Failed", True)


def test_a_request_gets_its_instance_as_earlier_requests_left_it():
    def act(ctx, order):
        Order.objects.filter(cents=2).delete()
        order.customer.discount += order.cents
        order.customer.save()
        raise_price(ctx, order)

    ran = over(lambda: by_cents().select_related("customer"), act, RequestJob)
    assert (outcomes(ran), cents()) == (["Succeeded", "Skipped", "Succeeded"], [11, 13])
    assert Customer.objects.get().discount == Decimal("4.10")


@pytest.mark.parametrize(
    "source",
    [
        lambda: by_cents().prefetch_related("customer"),
        lambda: Customer.objects.get().orders.annotate(one=Value(1)).order_by("cents"),
    ],
    ids=["prefetched", "known"],
)
def test_a_failed_requests_change_to_a_shared_object_is_not_saved_by_the_next(source):
    def act(ctx, order):
        order.customer.discount += order.cents
        assert order.cents != 1
        order.customer.save()

    assert (over(source, act, RequestJob).job.failed, Customer.objects.get().discount) == (1, Decimal("5.10"))


def test_annotations_and_the_clock_keep_their_values_from_the_start():
    seen = []

    def source():
        total = Order.objects.aggregate(total=Sum("cents"))["total"]
        return by_cents().annotate(rest=Value(total) - F("cents"), at=Value(PLACED)).filter(placed_at__lt=Now())

    def before():
        Order.objects.filter(cents=3).update(placed_at=timezone.now())
        Order.objects.filter(cents=2).update(cents=50)

    over(source, lambda ctx, order: seen.append((order.rest, order.at)), before=before)
    assert seen == [(5, PLACED), (-44, PLACED)]


def test_a_prefetch_whose_values_have_changed_fails_the_job():
    def source():
        return Customer.objects.prefetch_related(Prefetch("orders", by_cents().filter(placed_at__lt=timezone.now())))

    job = over(source, print).job
    assert (job.status, "a Prefetch now filters by other values" in job.extended_status) == ("Failed", True)


@pytest.mark.parametrize(("error", "expected"), [(None, "Succeeded"), (KeyError, "UsageError")])
def test_threads_work_within_the_jobs_atomic_block_and_are_not_undone_unseen(error, expected):
    def act(ctx, order):
        with suppress(KeyError), transaction.atomic(), ThreadPoolExecutor(2) as threads:
            list(threads.map(lambda name: Customer.objects.create(name=name), "ab"))
            if error:
                raise error

    assert (outcomes(over(lambda: by_cents()[:1], act)), Customer.objects.count()) == ([expected], 1 if error else 3)


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return self.alias

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, *_, **hints):
        return True


@pytest.mark.parametrize("alias", ["replica", "memory"], ids=["the same database", "a copy"])
def test_a_router_that_reads_from_a_replica_sees_the_chunks_own_writes(settings, alias):
    Customer.objects.get().save(using="memory")
    ReadsFromReplica.alias, settings.DATABASE_ROUTERS = alias, [ReadsFromReplica()]

    def act(ctx, order):
        order.customer.discount += order.cents
        order.customer.save()

    assert outcomes(over(by_cents, act)) == ["Succeeded"] * 3
    assert Customer.objects.using("default").get().discount == Decimal("6.10")


def test_a_futures_callback_is_in_the_transaction_and_is_waited_for():
    with ThreadPoolExecutor(1) as threads:

        def act(ctx, order):
            is_added = threading.Event()
            threads.submit(is_added.wait).add_done_callback(lambda _: raise_price(ctx, order))
            is_added.set()

        assert (outcomes(over(by_cents, act, RequestJob, dry_run=True)), cents()) == (["Succeeded"] * 3, [1, 2, 3])
        assert (outcomes(over(by_cents, act, RequestJob)), cents()) == (["Succeeded"] * 3, [11, 12, 13])


def test_a_wrapper_sees_the_statements_and_a_function_can_be_called():
    seen = []

    def wrapper(execute, sql, *more):
        seen.append(sql.split()[0])
        return execute(sql, *more)

    def act(ctx, order):
        with connection.execute_wrapper(wrapper), connection.cursor() as cursor:
            order.save(update_fields=["cents"])
            if connection.vendor == "postgresql":
                cursor.callproc("abs", [-3])
                assert cursor.fetchall() == [(3,)]

    assert over(Order.objects.all, act).job.outcome == "Success"
    assert seen[:2] == ["UPDATE", "INSERT"]


class Uninstalled(models.Model):
    class Meta:
        app_label, db_table, managed = "uninstalled", "shop_customer", False


def test_a_model_whose_app_is_not_installed_fails_the_job_once():
    job = over(Uninstalled.objects.all, lambda ctx, customer: customer.delete()).job
    assert (job.status, job.failed, "INSTALLED_APPS" in job.extended_status, cents()) == ("Failed", 0, True, [1, 2, 3])


def test_update_or_create_needs_no_isolation_level():
    def act(ctx, order):
        defaults = {"discount": Decimal(order.changes.count() + order.cents) / 10}
        Customer.objects.update_or_create(name=f"Customer {order.cents % 2}", defaults=defaults)

    assert over(lambda: Order.objects.order_by("cents"), act, batch_size=2).job.outcome == "Success"
    discounts = Customer.objects.filter(name__startswith="Customer").order_by("name").values_list("discount", flat=True)
    assert list(discounts) == [Decimal("0.2"), Decimal("0.3")]
