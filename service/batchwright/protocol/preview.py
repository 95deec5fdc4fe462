"""A file's first records, as a job would get them."""

from typing import Any

from batchwright_projections.views.base import View


class PreviewedRecord(View):
    row: int | None
    input: Any
    error: str | None = None  # The record's request would fail with this.


class Preview(View):
    count: int
    warnings: list[str]
    records: list[PreviewedRecord]
