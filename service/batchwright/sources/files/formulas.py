"""Finding the formulas of an xlsx sheet that were saved without a value. Calamine reads them as empty cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_BLOCK_BYTES = 2**20
# A formula whose value is the empty text has the type "str" and an empty value.
_UNCALCULATED = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]{1,3})(\d{1,7})")(?:[^>]*\bt="(str)")?[^>]*>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*'
    rb"(?(3)|(?:<v ?/>|<v></v>)?)\s*</c>"
)


def uncalculated_cells(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """Yield the row number and the column index of each such formula. Other kinds of workbook yield none."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        if not (member := _member_of_sheet(archive, sheet)):
            return
        with archive.open(member) as xml:
            unfinished = b""
            while block := xml.read(_BLOCK_BYTES):
                rows, _, unfinished = (unfinished + block).rpartition(b"</row>")
                unfinished = unfinished[-_BLOCK_BYTES:]
                for letters, number, _ in _UNCALCULATED.findall(rows) if b"<f" in rows else ():
                    position = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                    yield int(number), position - 1


def _member_of_sheet(archive: ZipFile, sheet: str) -> str | None:
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except (KeyError, ElementTree.ParseError):
        return None
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for element in workbook.iterfind("{*}sheets/{*}sheet"):
        if element.get("name") == sheet:
            target = targets.get(next((value for key, value in element.items() if key.endswith("}id")), None), "")
            member = target[1:] if target.startswith("/") else f"xl/{target}"
            return member if member in archive.namelist() else None
    return None
