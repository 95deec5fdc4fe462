"""Jobs that change data in the ways that an undo must take back."""

from sqlalchemy import ForeignKey, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from batchwright import AllowsCallouts, Batchable, Query, Queueable, RequestJob


def act(ctx, step):
    """A step is SQL, a list of steps, or a call of a write helper as a dict."""
    if isinstance(step, str):
        ctx.db.execute(step)
    elif isinstance(step, list):
        for each in step:
            act(ctx, each)
    else:
        key = {"key": step["key"]} if "key" in step else {}
        getattr(ctx.db, step["verb"])(step["table"], step["rows"], **key)


class Steps(Batchable):
    first: str = ""
    last: str = ""

    def before_job(self, ctx):
        if self.first:
            act(ctx, self.first)

    def execute(self, ctx, records):
        act(ctx, records)

    def finish(self, ctx):
        if self.last:
            act(ctx, self.last)


class EachStep(RequestJob):
    def process(self, ctx, request):
        act(ctx, request.input)


class Rename(Batchable):
    def start(self, ctx):
        return Query("SELECT * FROM item", key="id")

    def execute(self, ctx, records):
        ctx.db.update("item", [record | {"name": f"new {record['id']}"} for record in records], key="id")


class Nothing(Queueable):
    def execute(self, ctx):
        pass


class Reaches(Steps, AllowsCallouts):
    def finish(self, ctx):
        ctx.enqueue(Nothing())


class OwnConnection(Batchable):
    path: str

    def execute(self, ctx, records):
        import sqlite3

        connection = sqlite3.connect(self.path, isolation_level=None)
        connection.execute("DELETE FROM item")


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    notes: Mapped[list["Note"]] = relationship(cascade="all, delete-orphan")


class Note(Base):
    __tablename__ = "note"
    id: Mapped[int] = mapped_column(primary_key=True)
    item_id: Mapped[int] = mapped_column(ForeignKey("item.id"))


class ThroughSession(Batchable):
    def start(self, ctx):
        return select(Item)

    def execute(self, ctx, items):
        for item in items:
            if item.id % 3:
                item.name += "!"
                item.notes += [Note(), Note()]
            else:
                ctx.db.session.delete(item)
        ctx.db.session.flush()
        assert all(note.id for item in items for note in item.notes)
