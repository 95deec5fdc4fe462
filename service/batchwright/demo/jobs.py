"""Jobs that take their time, so that the dashboard has something to show."""

import random
import time
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from batchwright import Batchable, Context, Query, Request, RequestJob, Skip
from batchwright.demo.accounts import accounts


def contacts(count: int) -> Iterator[dict[str, str]]:
    """Yield sample contacts, a few of which have a missing or malformed email address."""
    for id, name, *_ in accounts(count):
        domain = f"{name.split()[0].lower()}.example"
        flaws = {0: "", 1: f"info.{domain}", 2: f"info@{domain.partition('.')[0]}"}
        yield {"account": name, "email": flaws.get(id % 41, f"info@{domain}")}


class CheckEmails(RequestJob):
    """Check each contact's email address. Some are wrong: correct one, and retry it."""

    class Input(Struct):
        account: str
        email: str

    def process(self, ctx: Context, request: Request) -> str:
        time.sleep(random.uniform(0.02, 0.15))
        if not request.input.email:
            raise Skip("It has no address.")
        _, at, domain = request.input.email.partition("@")
        if not at:
            raise ValueError(f"{request.input.email} has no @")
        if "." not in domain:
            raise LookupError(f"There is no mail server at {domain}")
        return "Deliverable"


class ScoreAccounts(Batchable):
    """Count the accounts that look promising."""

    promising_from: int = 2_000_000

    def start(self, ctx: Context) -> Query:
        return Query("SELECT Id, AnnualRevenue FROM Account", key="Id")

    def execute(self, ctx: Context, records: list[Any]) -> None:
        time.sleep(random.uniform(0.5, 2))
        ctx.count("promising", sum((record["AnnualRevenue"] or 0) >= self.promising_from for record in records))


class TidyNames(Batchable):
    """Rewrite the names of one county's accounts."""

    county: str
    upper_case: bool = False

    def start(self, ctx: Context) -> Query:
        return Query("SELECT Id, Name FROM Account WHERE County = :county", key="Id", params={"county": self.county})

    def execute(self, ctx: Context, records: list[Any]) -> None:
        time.sleep(0.3)
        for record in records:
            record["Name"] = record["Name"].upper() if self.upper_case else record["Name"].title()
        ctx.db.update("Account", records, key="Id")
