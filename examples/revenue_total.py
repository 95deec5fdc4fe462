"""Add up a column across chunks. The total commits with each chunk, so a crash counts nothing twice."""

from batchwright import Batchable, Query, Stateful


class RevenueTotal(Batchable, Stateful):
    """Total the annual revenue of one type of account."""

    type: str = "Customer"
    total: int = 0

    def start(self, ctx):
        return Query("SELECT Id, AnnualRevenue FROM Account WHERE Type = :type", key="Id", params={"type": self.type})

    def execute(self, ctx, records):
        for record in records:
            if record["AnnualRevenue"] is None:
                ctx.skip(record, "It has no revenue.")
            else:
                self.total += record["AnnualRevenue"]

    def finish(self, ctx):
        return {"total": self.total}
