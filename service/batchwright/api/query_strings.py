"""The query strings that several routes share."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from batchwright_projections.views.types import Listing

T = TypeVar("T")

Cursor = Annotated[int, Meta(ge=0, le=2**53)]
AsOf = Annotated[str, Meta(description="Show it as it was at this position or time.")] | None


class QueryString(Struct, forbid_unknown_fields=True):
    """The base of query strings, which refuse unknown parameters."""


class Paging(QueryString):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: Cursor = 0

    def page_of(self, items: Sequence[T]) -> Listing[T]:
        """Return a page of a list that is short enough to be read whole. The cursor counts items."""
        end = self.after + self.limit
        return Listing(list(items[self.after : end]), str(end) if end < len(items) else None)


class ShortListPaging(Paging):
    """A list with a small bound on its length comes whole, unless `limit` says otherwise."""

    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000


class AsOfQuery(QueryString):
    as_of: AsOf = None


class AsOfPaging(Paging):
    as_of: AsOf = None


class FileOptions(QueryString):
    sheet: str | None = None
    encoding: str | None = None
    header_row: Annotated[int, Meta(ge=1, description="The number of the row that names the columns.")] | None = None
    columns: Annotated[str, Meta(description="Names for a file that has no header, such as id,name.")] | None = None
    delimiter: Annotated[str, Meta(description="The character between cells, or the word tab.")] | None = None
