"""Opening a text file in the right encoding, and reading it in lines of bounded length."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import charset_normalizer

from batchwright import bounds
from batchwright.refusal import Invalid, TooLarge
from batchwright.sources.files.reader import InputFile

BYTE_ORDER_MARK = "\ufeff"

_DOS_END_OF_FILE = "\x1a"
_SAMPLE_BYTES = 2**20
_ENCODINGS_STRICTEST_FIRST = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def open_text(file: InputFile) -> Iterator[TextIO]:
    """Open the file in the encoding that the user named, or else detect one. Refuse a file that does not decode."""
    encoding = file.encoding or _detect_encoding(file.path)
    try:
        text = file.path.open(encoding=encoding, newline="")
    except LookupError:
        raise Invalid(f"There is no text encoding named {encoding[:50]!r}.") from None
    with text:
        try:
            yield text
        except UnicodeError:
            raise Invalid(f"The file is not {text.encoding} throughout. Save it again as UTF-8.") from None


def bounded_lines(text: TextIO) -> Iterator[str]:
    """Yield the lines of a text file. Refuse one that is too long to be a record, or that has a NUL character."""
    limit = 2 * bounds.RECORD_BYTES
    for number, line in enumerate(iter(lambda: text.readline(limit), ""), 1):
        if len(line) == limit:
            raise TooLarge(f"Line {number:,} is longer than a record may be, {bounds.megabytes(bounds.RECORD_BYTES)}.")
        if "\0" in line:
            raise Invalid(
                f"Line {number:,} has a NUL character, so this is not text in {text.encoding}. Save it as UTF-8."
            )
        yield line.removeprefix(BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE)


def _detect_encoding(path: Path) -> str:
    """Return the strictest encoding that can decode a sample of the file."""
    # With no threshold, every encoding that decodes the sample is a match, however odd the text looks.
    matches = charset_normalizer.from_bytes(
        _non_ascii_sample(path), cp_isolation=_ENCODINGS_STRICTEST_FIRST, threshold=math.inf
    )
    if not matches:
        raise Invalid("The file is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return min((match.encoding for match in matches), key=_ENCODINGS_STRICTEST_FIRST.index)


def _non_ascii_sample(path: Path) -> bytes:
    """Return the first block of the file that is not plain ASCII, since only such a block tells encodings apart."""
    with path.open("rb") as file:
        while (sample := file.read(_SAMPLE_BYTES)) and sample.isascii():
            pass
        # The sample must not end in the middle of a character.
        while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(2)):
            sample += more
    return sample
