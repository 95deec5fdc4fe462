"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula. Reading our own files removes it."""

import re

# Text that already has apostrophes in front gets one more, so that every text comes back as it was.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=@＝＠＋－]|\s*[-+](?![\d.,]*\Z))")


def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
