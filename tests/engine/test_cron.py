from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwright import Refusal
from batchwright.engine.cron import Cron


def times(expression, after, count=1, zone="UTC"):
    found = islice(Cron(expression, zone).times_after(datetime.fromisoformat(after)), count)
    return [f"{at:%Y-%m-%d %H:%M:%S}".removesuffix(":00") for at in found]


@pytest.mark.parametrize("form", ["{} {} * * *", "0 {} {} * * ?"])
def test_daylight_saving_in_new_york(form):
    zone = "America/New_York"
    assert times(form.format(30, 2), "2026-03-08T00:00Z", 2, zone) == ["2026-03-08 07:00", "2026-03-09 06:30"]
    assert times(form.format(30, 1), "2026-11-01T00:00Z", 2, zone) == ["2026-11-01 05:30", "2026-11-02 06:30"]
    assert times(form.format(30, 1), "2026-11-01T06:10Z", 1, zone) == ["2026-11-02 06:30"]
    hourly = Cron(form.format(0, "*"), zone).times_after(datetime(2026, 11, 1, 3, 59, tzinfo=UTC))
    assert len(list(takewhile(lambda at: at < datetime(2026, 11, 2, 5, tzinfo=UTC), hourly))) == 25


@pytest.mark.parametrize(
    ("expression", "first"),
    [
        ("0 0 13 ? * 1", "2026-08-02 13:00"),  # In Salesforce's form, 1 is Sunday.
        ("0 13 * * 1", "2026-08-03 13:00"),  # In the five-field form, 1 is Monday.
        ("0 0 10 ? * MON-FRI", "2026-08-03 10:00"),
        ("0 0 22 ? * 6L", "2026-08-28 22:00"),
        ("0 0 0 ? * 2#3", "2026-08-17 00:00"),
        ("0 0 0 L * ?", "2026-08-31 00:00"),
        ("0 0 0 L-2 * ?", "2026-08-29 00:00"),
        ("0 0 0 LW 10 ?", "2026-10-30 00:00"),
        ("0 0 0 1W * ?", "2026-08-03 00:00"),
        ("0 0 0 15W * ?", "2026-08-14 00:00"),
        ("30 5/20 20 * * ? 2028", "2028-01-01 20:05:30"),
    ],
)
def test_the_form_of_salesforce(expression, first):
    assert times(expression, "2026-08-01T00:00Z") == [first]


@pytest.mark.parametrize("expression", ["", "* * *", "61 * * * *", "0 0 0 1 * 2", "0 0 0 ? * 0", "0 0 25 * * ?"])
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(Refusal, match="cannot be read"):
        Cron(expression, "UTC")


@given(
    st.sets(st.integers(1, 7), min_size=1),
    st.integers(0, 23),
    st.integers(0, 59),
    st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC)),
)
def test_weekdays_match_a_plain_search(days, hour, second, after):
    candidates = (
        after.replace(hour=hour, minute=0, second=second, microsecond=0) + timedelta(days=n) for n in range(9)
    )
    expected = next(at for at in candidates if at > after and at.isoweekday() % 7 + 1 in days)
    assert Cron(f"{second} 0 {hour} ? * {','.join(map(str, days))}", "UTC").next_after(after) == expected


FIELDS = st.sampled_from(
    ["*", "?", "L", "LW", "1", "7", "31", "0/15", "5-2", "2#5", "6L", "31W", "MON", "FEB", "-1", "*/0", "1,,2"]
)


@given(st.lists(FIELDS, min_size=5, max_size=6), st.sampled_from(["UTC", "America/New_York", "Australia/Lord_Howe"]))
def test_any_expression_is_refused_or_gives_rising_times(fields, zone):
    after = datetime(2026, 11, 1, 5, 59, tzinfo=UTC)
    try:
        found = [after, *islice(Cron(" ".join(fields), zone).times_after(after), 4)]
    except Refusal as refusal:
        assert "cannot be read" in refusal.detail
    else:
        assert found == sorted(set(found))


@pytest.mark.parametrize(
    ("expression", "days"),
    [("@daily", [2, 3, 4]), ("@Weekly", [7, 14, 21]), ("0 0 * * sat-sun", [6, 7, 13]), ("0 0 * * 3,6-1", [3, 6, 7])],
)
def test_names_and_ranges_that_pass_the_end_of_the_week(expression, days):
    assert times(expression, "2026-06-01T12:00Z", 3) == [f"2026-06-{day:02} 00:00" for day in days]
