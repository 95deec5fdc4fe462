"""Sets of whole numbers, stored as ascending, inclusive ranges. A chunk of 200 consecutive requests is one pair."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain, islice

Spans = list[tuple[int, int]]


def pack(ascending: Sequence[int]) -> Spans:
    """Return the spans that hold the given distinct, ascending numbers."""
    if ascending and ascending[-1] - ascending[0] + 1 == len(ascending):
        return [(ascending[0], ascending[-1])]
    spans: Spans = []
    first = last = None
    for number in ascending:
        if last is None or number != last + 1:
            if first is not None and last is not None:
                spans.append((first, last))
            first = number
        last = number
    if first is not None and last is not None:
        spans.append((first, last))
    return spans


def unpack(spans: Spans) -> list[int]:
    numbers: list[int] = []
    for first, last in spans:
        numbers.extend(range(first, last + 1))
    return numbers


def size(spans: Spans) -> int:
    return sum(last - first + 1 for first, last in spans)


def without(spans: Spans, removed: Spans) -> Spans:
    """Return the members of `spans` that are not in `removed`."""
    left: Spans = []
    for first, last in spans:
        for gap_first, gap_last in islice(removed, _seek(removed, first), None):
            if gap_first > last:
                break
            if gap_first > first:
                left.append((first, gap_first - 1))
            first = gap_last + 1
        if first <= last:
            left.append((first, last))
    return left


def intersection(spans: Spans, others: Spans) -> Spans:
    """Return the intersection of two sets."""
    return without(spans, without(spans, others))


def up_to(spans: Spans, number: int) -> Spans:
    """Return the members that are not above `number`."""
    return [(first, min(last, number)) for first, last in spans if first <= number]


def union(sets: Iterable[Spans]) -> Spans:
    joined: Spans = []
    for first, last in sorted(chain.from_iterable(sets)):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined


def halves(spans: Spans) -> list[Spans]:
    """Split a set into its lower and upper half, leaving out a half that is empty."""
    numbers = unpack(spans)
    middle = (len(numbers) + 1) // 2
    return [pack(half) for half in (numbers[:middle], numbers[middle:]) if half]


def contains(spans: Spans, number: int) -> bool:
    index = _seek(spans, number)
    return index < len(spans) and spans[index][0] <= number


def place_of(spans: Spans) -> Callable[[int], int]:
    """Return a function that gives a member's index in the set, counted from 0."""
    before = [0, *accumulate(last - first + 1 for first, last in spans)]

    def place(number: int) -> int:
        index = _seek(spans, number)
        return before[index] + number - spans[index][0]

    return place


def first_from(spans: Spans, number: int) -> int | None:
    """Return the lowest member that is not below `number`, or None if there is none."""
    index = _seek(spans, number)
    return max(spans[index][0], number) if index < len(spans) else None


def add(spans: Spans, number: int) -> None:
    """Add a number in place, joining the spans on either side if it closes their gap."""
    if contains(spans, number):
        return
    start = end = _seek(spans, number)
    first = last = number
    if start > 0 and spans[start - 1][1] == number - 1:
        start -= 1
        first = spans[start][0]
    if end < len(spans) and spans[end][0] == number + 1:
        last = spans[end][1]
        end += 1
    spans[start:end] = [(first, last)]


def discard(spans: Spans, number: int) -> None:
    """Remove a number in place, if it is a member."""
    if contains(spans, number):
        index = _seek(spans, number)
        first, last = spans[index]
        spans[index : index + 1] = [(a, b) for a, b in ((first, number - 1), (number + 1, last)) if a <= b]


def _seek(spans: Spans, number: int) -> int:
    """Return the index of the first span that ends at or after `number`."""
    return bisect_left(spans, number, key=lambda span: span[1])
