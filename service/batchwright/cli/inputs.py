"""The files that `--input` names, among which may be standard input."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from batchwright.cli.flags import JobFlags
from batchwright.protocol.files import paths_of
from batchwright.protocol.formats import ReadOptions
from batchwright.protocol.sniffing import format_of_content
from batchwright.refusal import Invalid

STANDARD_INPUT = "-"


def read_options_of(flags: JobFlags) -> ReadOptions:
    options = ReadOptions.of(flags.sheet, flags.encoding, flags.header_row, flags.columns, flags.delimiter)
    if options != ReadOptions() and not flags.input:
        raise Invalid("--sheet, --encoding, --header-row, --columns and --delimiter go with --input.")
    return options


@contextmanager
def input_paths(flags: JobFlags) -> Iterator[list[Path]]:
    """Yield the paths of `--input`. Standard input is saved to a file, which lasts until the block ends."""
    names = flags.input or []
    if names.count(STANDARD_INPUT) > 1:
        raise Invalid("Standard input can be read only once. Give --input - once.")
    if STANDARD_INPUT not in names:
        yield paths_of(names) if names else []
        return
    with TemporaryDirectory(prefix="batchwright-") as folder:
        saved = _save_standard_input(Path(folder))
        yield paths_of(saved if name == STANDARD_INPUT else name for name in names)


def _save_standard_input(folder: Path) -> Path:
    """Save standard input under a name that gives its format."""
    path = folder / "stdin"
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    if not path.stat().st_size:
        raise Invalid("Standard input is empty. Check the command that should have written to it.")
    return path.rename(path.with_suffix(f".{format_of_content(path).name.lower()}"))
