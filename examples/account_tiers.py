"""Sort accounts into Platinum, Gold and Silver by annual revenue."""

from typing import Any

from batchwright import Batchable, Context, Query


class AccountTiers(Batchable):
    """Set each account's tier from its annual revenue."""

    platinum_from: int = 10_000_000
    gold_from: int = 1_000_000

    def start(self, ctx: Context) -> Query:
        return Query("SELECT Id, AnnualRevenue FROM Account", key="Id")

    def execute(self, ctx: Context, records: list[Any]) -> None:
        changes = [{"Id": record["Id"], "Tier": self.tier(record["AnnualRevenue"] or 0)} for record in records]
        ctx.db.update("Account", changes, key="Id")

    def finish(self, ctx: Context) -> dict[str, int]:
        counts = ctx.db.query("SELECT Tier, count(*) AS n FROM Account GROUP BY Tier")
        return {row["Tier"]: row["n"] for row in counts}

    def tier(self, revenue: int) -> str:
        return "Platinum" if revenue >= self.platinum_from else "Gold" if revenue >= self.gold_from else "Silver"
