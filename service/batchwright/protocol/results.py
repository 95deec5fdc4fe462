"""The formats in which a job's results can be written."""

from pathlib import Path
from typing import Literal, get_args

from batchwright.protocol.formats import Format
from batchwright.refusal import Invalid

ResultFormat = Literal["csv", "xlsx", "jsonl", "parquet"]
MEDIA_TYPES: dict[ResultFormat, Format] = {name: Format[name.upper()] for name in get_args(ResultFormat)}


def format_of_output(path: Path) -> ResultFormat:
    for name in MEDIA_TYPES:
        if path.suffix.lower() == f".{name}":
            return name
    raise Invalid(f"The format of {path.name} is not known. Its name must end in one of: .{', .'.join(MEDIA_TYPES)}.")
