"""The cells of an xlsx sheet whose number format adds zeros, as 00000 does to a postal code. Calamine drops them."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from batchwright.sources.files.sheet_xml import blocks_of_rows, column_index

# Zeros, with dashes between them, may follow a locale, a colour or a fixed prefix. A condition is not followed.
_PADDING = re.compile(r'(?:\[[^]<=>]*]|"[^"]*"|\\.)*(0(?:(?:\\?-|"-")?0)+)(?:;[^;]*)*')
_STYLED = rb'<(?:\w+:)?c (?=[^>]*\bs="(%b)")[^>]*\br="([A-Z]{1,3})(\d{1,7})"'


def padded_cells(path: Path, sheet: str) -> Iterator[tuple[int, int, str]]:
    """Yield each such cell's row number, column index and pattern, such as 00000-0000. Only xlsx files have any."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        if not (patterns := _patterns_by_style(archive)):
            return
        styled = re.compile(_STYLED % b"|".join(patterns))
        for rows in blocks_of_rows(archive, sheet):
            for style, letters, number in styled.findall(rows):
                yield int(number), column_index(letters), patterns[style]


def padded(number: int, pattern: str) -> str:
    """Return a number that is not negative as the pattern shows it. The first zero takes any further digits."""
    digits = str(number).zfill(pattern.count("0"))
    first = len(digits) - pattern.count("0") + 1
    return pattern.replace("0", "{}").format(digits[:first], *digits[first:])


def _patterns_by_style(archive: ZipFile) -> dict[bytes, str]:
    try:
        styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    except (KeyError, ElementTree.ParseError):
        return {}
    patterns = {
        format.get("numFmtId"): re.sub("[^-0]", "", match[1])
        for format in styles.iterfind("{*}numFmts/{*}numFmt")
        if (match := _PADDING.fullmatch(format.get("formatCode", "")))
    }
    formats = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {b"%d" % index: patterns[format] for index, format in enumerate(formats) if format in patterns}
