from collections import Counter, defaultdict
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwright_events import values

KEYS = st.one_of(st.integers(), st.text(), st.dates(), st.uuids(), st.tuples(st.integers(), st.text()))
SCALARS = st.one_of(
    KEYS,
    st.none(),
    st.booleans(),
    st.floats(),
    st.binary(),
    st.decimals(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.timedeltas(),
    st.ip_addresses(),
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda moment: moment.replace(fold=0)),
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner), max_leaves=15
)


@given(VALUES)
def test_a_value_comes_back_as_it_went_in(value):
    assert repr(values.decode(values.encode(value))) == repr(value)


@given(VALUES)
def test_every_value_can_be_shown_as_json_without_loss_to_null(value):
    shown = values.to_json(value)
    assert msgspec.json.decode(msgspec.json.encode(shown)) == shown


def test_an_instance_of_a_subclass_of_int_is_shown_as_a_plain_number():
    class Id(int):
        pass

    assert repr(values.to_json({"small": Id(5), "big": Id(2**64)})) == repr({"small": 5, "big": str(2**64)})


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({1: "a", "1": "b", 2: "c"}, {"1 (int)": "a", "1": "b", "2": "c"}),
        ({1: "a", "1": "b", "1 (int)": "c"}, {"1 (int 2)": "a", "1": "b", "1 (int)": "c"}),
        ({float("nan"): "a", float("nan"): "b"}, {"nan (float)": "a", "nan (float 2)": "b"}),
    ],
)
def test_keys_that_have_the_same_text_are_all_shown(value, shown):
    assert values.to_json([value]) == [shown]


def test_collections_and_zones_keep_their_kind():
    moment = datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York"))
    value = [{1, 2}, Counter(a=1), defaultdict(list, a=[1]), moment]
    assert repr(values.decode(values.encode(value))) == repr(value)


def list_that_contains_itself():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("value", "cause"), [(object(), "type object"), (["\ud800"], "Unicode"), (list_that_contains_itself(), "nested")]
)
def test_what_cannot_come_back_is_refused(value, cause):
    with pytest.raises(values.UnstorableValue, match=cause):
        values.encode(value)
