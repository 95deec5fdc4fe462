"""Opening a text file in the right encoding, and reading it in lines of bounded length."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from batchwright import bounds
from batchwright.refusal import Invalid, TooLarge
from batchwright.sources.files.reader import InputFile

BYTE_ORDER_MARK = "\ufeff"

_DOS_END_OF_FILE = "\x1a"
_SAMPLE_BYTES = 2**20
_BLOCK_CHARS = 2**16
_UNICODE = ["utf_8", "utf_16"]
# Windows-1252 decodes nearly any bytes. Its rivals are tried only so that their text is not taken for it.
_ENCODINGS = [*_UNICODE, "cp1252", "cp1251", "cp932"]
_REMEDY = "Save it as UTF-8, or name its encoding with encoding (--encoding {})."


@contextmanager
def open_text(file: InputFile) -> Iterator[TextIO]:
    """Open the file in the encoding that the user named, or else detect one. Refuse a file that does not decode."""
    encoding = file.options.encoding or _detect_encoding(file.path)
    try:
        text = file.path.open(encoding=encoding, newline="")
    except LookupError:
        raise Invalid(f"There is no text encoding named {encoding[:50]!r}. Use a name such as cp1250.") from None
    with text:
        try:
            yield text
        except UnicodeError:
            raise Invalid(f"The file is not {text.encoding} throughout. {_REMEDY.format('NAME')}") from None


def bounded_lines(text: TextIO) -> Iterator[str]:
    """Yield the lines of a text file. Refuse one that is too long to be a record, or that has a NUL character."""
    return chain.from_iterable(_blocks_of_lines(text))


def _blocks_of_lines(text: TextIO) -> Iterator[list[str]]:
    """Yield many lines at a time, since checking each by itself is slow."""
    limit, count = 2 * bounds.RECORD_BYTES, 0
    while block := text.read(_BLOCK_CHARS):
        block += text.readline(limit)
        lines = io.StringIO(block, newline="").readlines()
        if len(lines[-1]) >= limit:
            most = bounds.megabytes(bounds.RECORD_BYTES)
            raise TooLarge(f"Line {count + len(lines):,} is longer than a record may be, {most}.")
        if "\0" in block:
            number = next(number for number, line in enumerate(lines, count + 1) if "\0" in line)
            raise Invalid(
                f"Line {number:,} has a NUL character, so this is not text in {text.encoding}. "
                + _REMEDY.format("utf-16-le")
            )
        if BYTE_ORDER_MARK in block or _DOS_END_OF_FILE in block:
            lines = [line.removeprefix(BYTE_ORDER_MARK).removesuffix(_DOS_END_OF_FILE) for line in lines]
        count += len(lines)
        yield lines


def _detect_encoding(path: Path) -> str:
    """Return Unicode if that decodes the file, or Windows-1252 if no rival gives more orderly text."""
    import charset_normalizer  # Most commands read no file, and need not wait for this import.

    # With no threshold, every encoding that decodes the sample is a match, however odd the text looks.
    matches = charset_normalizer.from_bytes(_non_ascii_sample(path), cp_isolation=_ENCODINGS, threshold=math.inf)
    chaos = {name: match.chaos for match in matches for name in match.could_be_from_charset}
    fitting = [name for name in _ENCODINGS if name in chaos]
    best = min(fitting, key=lambda name: 0 if name in _UNICODE else chaos[name], default="NAME")
    if best not in (*_UNICODE, "cp1252"):
        raise Invalid(f"The file is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY.format(best)}")
    return best


def _non_ascii_sample(path: Path) -> bytes:
    """Return a part of the file from where it stops being plain ASCII, since only that tells encodings apart."""
    with path.open("rb") as file:
        while (sample := file.read(256)) and sample.isascii():
            pass
        sample += file.read(_SAMPLE_BYTES)
        # The sample must not end in the middle of a character.
        while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := file.read(2)):
            sample += more
    return sample
