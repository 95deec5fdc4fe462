from hypothesis import given
from hypothesis import strategies as st

from batchwright_events import spans

SETS = st.sets(st.integers(1, 30))


def packed(numbers):
    return spans.pack(sorted(numbers))


@given(SETS, SETS, st.integers(1, 30))
def test_spans_behave_as_sets(a, b, number):
    assert (spans.unpack(packed(a)), spans.size(packed(a))) == (sorted(a), len(a))
    assert spans.without(packed(a), packed(b)) == packed(a - b)
    assert spans.union([packed(a), packed(b)]) == packed(a | b)
    assert spans.up_to(packed(a), number) == packed(n for n in a if n <= number)
    assert list(map(spans.place_of(packed(a)), sorted(a))) == list(range(len(a)))
    assert spans.first_from(packed(a), number) == min((n for n in a if n >= number), default=None)
    spans.add(grown := packed(a), number)
    spans.discard(shrunk := packed(a), number)
    assert (grown, shrunk) == (packed(a | {number}), packed(a - {number}))
