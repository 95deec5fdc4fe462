"""The job classes that only the dashboard's tests need."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from batchwright import AllowsCallouts, Batchable, Query, Queueable, RequestJob


class Fields(Queueable):
    """A job with a parameter of each kind of field."""

    maybe: bool | None = None
    loud: bool = True
    ratio: float = 1
    big: int = 0
    colour: Literal["red", "green"] = "red"
    day: date | None = None
    moment: Annotated[datetime, Meta(tz=True)] | None = None
    local: datetime | None = None
    tags: list[str] = []

    def execute(self, ctx):
        pass


class Exact(Queueable):
    """A job whose parameters a form could change on their way."""

    extra: dict[str, Any] = {}
    code: int | str = 0
    limit: int | None = 100
    ids: list[int] = field(default_factory=lambda: [1])
    note: str = ""

    def execute(self, ctx):
        pass


class Reject(Batchable):
    """A job that fails each record for one of two causes, until the table `mended` exists."""

    def execute(self, ctx, records):
        if not ctx.db.query("SELECT name FROM sqlite_master WHERE name = 'mended'"):
            for record in records:
                if record["country"]:
                    ctx.fail(record, "wrong country")
                else:
                    ctx.fail(record, "no address")


class Shout(Batchable):
    def start(self, ctx):
        return Query("SELECT id, name FROM item", key="id")

    def execute(self, ctx, records):
        ctx.db.update("item", [record | {"name": f"{record['name']}!"} for record in records], key="id")


class Price(RequestJob, AllowsCallouts):
    class Input(Struct):
        code: str
        cents: int

    def process(self, ctx, request):
        ctx.spend("usd", Decimal("0.25"))
        return {"doubled": request.input.cents * 2}
