"""A report over more rows than one transaction should read: select the groups in `start`, count each in `execute`."""

from batchwright import Batchable, Options, Query, Stateful


class CountyReport(Batchable, Stateful):
    """Count the accounts in each county."""

    options = Options(batch_size=3)
    accounts: dict[str, int] = {}

    def start(self, ctx):
        return Query("SELECT DISTINCT County FROM Account ORDER BY County", snapshot=True)

    def execute(self, ctx, records):
        sql = "SELECT County, count(*) AS n FROM Account WHERE County IN :counties GROUP BY County"
        for row in ctx.db.query(sql, {"counties": [record["County"] for record in records]}):
            self.accounts[row["County"]] = row["n"]

    def finish(self, ctx):
        return self.accounts
