"""The XML of an xlsx sheet, for what Calamine does not tell of its cells."""

from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile

_BLOCK_BYTES = 2**20


def blocks_of_rows(archive: ZipFile, sheet: str) -> Iterator[bytes]:
    """Yield the sheet's XML, many whole rows at a time. An archive that is no xlsx file yields nothing."""
    if not (member := _member_of_sheet(archive, sheet)):
        return
    with archive.open(member) as xml:
        unfinished = b""
        while block := xml.read(_BLOCK_BYTES):
            rows, _, unfinished = (unfinished + block).rpartition(b"row>")
            unfinished = unfinished[-_BLOCK_BYTES:]
            yield rows


def column_index(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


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
