"""account_tiers.py, against a Salesforce org whose accounts have the field Tier__c."""

from batchwright import Batchable, Soql


class SalesforceTiers(Batchable):
    """Set each account's tier from its annual revenue."""

    platinum_from: int = 10_000_000
    gold_from: int = 1_000_000

    def start(self, ctx):
        return Soql("SELECT Id, AnnualRevenue, Tier__c FROM Account WHERE Type != :type", params={"type": "Competitor"})

    def execute(self, ctx, records):
        for record in records:
            record["Tier__c"] = self.tier(record["AnnualRevenue"] or 0)
        ctx.salesforce.update("Account", records)

    def tier(self, revenue):
        return "Platinum" if revenue >= self.platinum_from else "Gold" if revenue >= self.gold_from else "Silver"
