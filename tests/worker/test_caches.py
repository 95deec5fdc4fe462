"""A `cached_property` lasts from chunk to chunk, but never names a row that was rolled back."""

from functools import cached_property

import pytest

from batchwright import Batchable, RequestJob, Skip, Stateful
from batchwright.testing import run


class Tagging:
    @cached_property
    def tags(self):
        return {}

    def tag(self, ctx, id):
        if (name := f"tag {id // 10}") not in self.tags:
            ctx.db.execute("INSERT INTO tag VALUES (:id, :name) ON CONFLICT DO NOTHING", {"id": id, "name": name})
            self.tags[name] = ctx.db.query("SELECT id FROM tag WHERE name = :name", {"name": name})[0]["id"]
        ctx.db.execute("UPDATE item SET done = :tag WHERE id = :id", {"tag": self.tags[name], "id": id})


class FailsAfterWriting(Tagging, Batchable):
    def execute(self, ctx, ids):
        for id in ids:
            self.tag(ctx, id)
            if id % 70 == 0:
                ctx.fail(id, "no")


class RaisesAfterWriting(Tagging, RequestJob):
    def process(self, ctx, request):
        self.tag(ctx, request.input)
        assert request.input % 70


class SkipsWithLargeState(Tagging, RequestJob, Stateful):
    padding: str = "x" * 2_000

    def process(self, ctx, request):
        if request.input % 70 == 0:
            raise Skip("no")
        self.tag(ctx, request.input)


@pytest.mark.parametrize("job", [FailsAfterWriting, RaisesAfterWriting, SkipsWithLargeState])
def test_a_cache_of_ids_is_made_again_after_a_rollback(db, job):
    db.with_items(200).execute("CREATE TABLE tag (id INTEGER PRIMARY KEY, name TEXT UNIQUE)")
    run(job, records=range(1, 201), db=db.url, batch_size=50)
    tagged = db.execute("SELECT item.id, tag.name FROM item JOIN tag ON tag.id = done ORDER BY item.id")
    assert tagged == [(id, f"tag {id // 10}") for id in range(1, 201) if id % 70]


def test_a_client_and_a_table_that_is_only_read_outlast_a_rollback(sqlite):
    made = []

    class Looks(RequestJob):
        @cached_property
        def client(self):
            made.append("client")
            return object()

        @cached_property
        def rates(self):
            made.append("rates")
            return {"EUR": 2}

        def process(self, ctx, request):
            assert self.client
            ctx.db.execute(
                "UPDATE item SET done = :done WHERE id = :id", {"done": self.rates["EUR"], "id": request.input}
            )
            assert request.input < 10

    assert run(Looks, records=range(1, 21), db=sqlite.with_items(20).url, batch_size=5).job.failed == 11
    assert made == ["client", "rates"]
