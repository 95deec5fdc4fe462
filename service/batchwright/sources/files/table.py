"""Turning the filled rows of a CSV file or a sheet into records.

Every filled row is the header, becomes a record, or is noted as passed over.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from batchwright.refusal import Invalid
from batchwright.sources.files.header import Row, find_header, is_filled, texts_of
from batchwright.sources.files.reader import InputFile, Line

_SAMPLE_ROWS = 100


class Table:
    """The rows below a header. Creating it reads as far as is needed to name the columns."""

    def __init__(self, rows: Iterator[Row], file: InputFile) -> None:
        self._file = file
        options = file.options
        self._header: list[Any] = []
        if options.header_row is not None or not options.columns:
            number, rows = (options.header_row, rows) if options.header_row is not None else self._find_header(rows)
            self._header = self._read_to_header(rows, number)
            self._width_source = f"the header in row {number}"
        if options.columns:
            self._header = self._header or list(options.columns)  # The file may have these very names as a row.
            self._width_source = "columns (--columns)"
        sample = list(islice(rows, _SAMPLE_ROWS))
        self._rows = chain(sample, rows)
        headers = options.columns or self._header
        self.width = len(headers)
        self._names = self._name_columns(headers)
        # A column with neither a header nor values is left out.
        used = {column for cells in (headers, *(cells for _, cells in sample)) for column in texts_of(cells)}
        self._used = {column for column in used if column < self.width}

    def lines(self) -> Iterator[Line]:
        names, width, is_all_used = self._names, self.width, len(self._used) == self.width
        # The header comes again where files were joined. In a table of one column, the same word may be a value.
        headers = texts_of(self._header).values() if len(texts_of(self._header)) > 1 else ()
        header_variants = {case(text) for text in headers for case in (str, str.lower, str.upper, str.title)}
        header_variants.update(self._header[:1] if headers else ())
        for number, cells in self._rows:
            if cells[0] in header_variants and self._is_header_again(number, cells):
                self._file.notes.repeated_headers.add(number, cells)
            elif is_all_used and len(cells) == width:
                yield Line(number, dict(zip(names, cells)))  # noqa: B905 - a keyword slows every row
            else:
                yield self._uneven_line(number, cells)

    def _is_header_again(self, number: int, cells: list[Any]) -> bool:
        """Tell whether the row repeats the header. Refuse one that has its names in another order."""
        header, row = ({at: text.casefold() for at, text in texts_of(each).items()} for each in (self._header, cells))
        if row != header and sorted(row.values()) == sorted(header.values()):
            raise Invalid(
                f"Row {number} has the header's names in another order, so the rows below it would be read wrongly. "
                "Give the tables as separate files."
            )
        return row == header

    def _uneven_line(self, number: int, cells: list[Any]) -> Line:
        filled = texts_of(cells).keys()
        kept = self._used | filled
        record = {name: cells[column] for column, name in enumerate(self._names[: len(cells)]) if column in kept}
        is_short = len(cells) <= max(self._used, default=0)
        is_long = len(cells) > self.width and not filled <= self._used
        fault = f"it has {len(cells)} cells, and {self._width_source} has {self.width}"
        if is_long:
            fault += f", so these are left over: {str(cells[self.width :])[1:-1][:500]}"
        return Line(number, record, fault if is_short or is_long else None)

    def _find_header(self, rows: Iterator[Row]) -> tuple[int, Iterator[Row]]:
        """Return the header's row number, and all the rows again."""
        sample = list(islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise Invalid("The file is empty: it has not even a header.")
        number, _ = sample[find_header(sample, self._file.converter)]
        return number, chain(sample, rows)

    def _read_to_header(self, rows: Iterator[Row], header_row: int) -> list[Any]:
        """Pass over the rows above the header, and return its cells."""
        for number, cells in rows:
            if number == header_row:
                return cells
            if number > header_row:
                raise Invalid(
                    f"Row {header_row} is empty, so it is not the header. "
                    f"If the next filled row is, say so with header_row (--header-row {number})."
                )
            self._file.notes.above_header.add(number, cells)
        raise Invalid(f"The file ends before row {header_row}. Give header_row (--header-row) a row that it has.")

    def _name_columns(self, headers: list[Any]) -> list[str]:
        """Return a field name for each column. An empty or repeated header gets a name that no other column has."""
        texts = [str(cell).strip() if is_filled(cell) else "" for cell in headers]
        reserved, names = set(texts), dict[str, str]()
        for position, text in enumerate(texts, 1):
            name, suffix = text or f"column_{position}", 1
            while name in names or (name != text and name in reserved):
                suffix += 1
                name = f"{text or f'column_{position}'}_{suffix}"
            if name != text:
                self._check_is_not_needed(text, name)
                self._file.notes.headers[name] = text
            names[name] = text
        return list(names)

    def _check_is_not_needed(self, header: str, new_name: str) -> None:
        """Refuse a repeated header that the Input asks for, since either column could be the one that is meant."""
        converter = self._file.converter
        if converter and converter.fields_named([header]) and not converter.fields_named([new_name]):
            raise Invalid(
                f"There are two columns named {header[:100]!r}, and the job's Input could mean either. Rename one, or "
                "give header_row (--header-row) together with a new name for every column in columns (--columns)."
            )
