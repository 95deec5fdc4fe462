import pytest

from batchwright import Batchable, DefinitionError, Query, UsageError


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ("batch_size: int = 50", "options = Options"),
        ("batch_size = 50", r"Options\(batch_size=50\)"),
        ("seen = []", "Annotate it"),
        ("suffix = 'b'", "needs its annotation"),
        ("options = {'threads': 2}", "options"),
        ("def execute(self, ctx, records): yield", "Only start may yield"),
        ("start: int = 0", "cannot be a field"),
    ],
)
def test_what_would_silently_go_wrong_is_refused_with_the_fix(body, fix):
    class Base(Batchable):
        suffix: str = "a"

    with pytest.raises(DefinitionError, match=fix):
        exec(f"class Job(Base):\n    {body}", {"Base": Base})


def test_a_required_field_may_follow_one_with_a_default():
    class Base(Batchable):
        first: int = 1

    class Job(Base):
        second: int

    assert (Job(second=2).first, Job(second=2).second) == (1, 2)


def test_a_query_needs_a_key_or_a_snapshot():
    with pytest.raises(UsageError, match="snapshot=True"):
        Query("SELECT 1")
