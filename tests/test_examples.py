from collections import Counter

import pytest

from batchwright.demo.accounts import TABLE, accounts
from batchwright.testing import run
from examples.account_tiers import AccountTiers
from examples.county_report import CountyReport
from examples.revenue_total import RevenueTotal

ACCOUNTS = list(accounts(700))


@pytest.fixture
def crm(db):
    rows = ", ".join(repr(row).replace("None", "NULL") for row in ACCOUNTS)
    db.execute(TABLE, f"INSERT INTO Account (Id, Name, Type, County, AnnualRevenue) VALUES {rows}")
    return db


def test_account_tiers(crm):
    revenues = [row[4] or 0 for row in ACCOUNTS]
    platinum, silver = sum(revenue >= 10**7 for revenue in revenues), sum(revenue < 10**6 for revenue in revenues)
    assert run(AccountTiers, db=crm.url).result == {
        "Platinum": platinum,
        "Gold": 700 - platinum - silver,
        "Silver": silver,
    }


def test_revenue_total(crm):
    revenues = [row[4] for row in ACCOUNTS if row[2] == "Customer"]
    job = run(RevenueTotal, db=crm.url).job
    assert (job.result, job.skipped) == ({"total": sum(filter(None, revenues))}, revenues.count(None))


def test_county_report(crm):
    assert run(CountyReport, db=crm.url).result == Counter(row[3] for row in ACCOUNTS)
