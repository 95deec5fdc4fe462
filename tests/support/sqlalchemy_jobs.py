"""Jobs over a SQLAlchemy model that never flush, for a service to load."""

from sqlalchemy import select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from batchwright import Batchable


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    done: Mapped[int] = mapped_column(default=0)


class Exclaim(Batchable):
    def start(self, ctx):
        return select(Item).where(Item.done == 0)

    def execute(self, ctx, items):
        for item in items:
            item.name += "!"


class ExclaimAsync(Batchable):
    async def start(self, ctx):
        return select(Item.id)

    async def execute(self, ctx, rows):
        for item in await ctx.db.async_session.scalars(select(Item).where(Item.id.in_([row.id for row in rows]))):
            item.name += "!"
