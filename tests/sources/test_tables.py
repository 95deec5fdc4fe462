import csv
import random
import re
import uuid
from datetime import datetime

import openpyxl
import pytest
from msgspec import Struct, defstruct

from batchwright import Refusal
from batchwright.protocol.formats import Format, ReadOptions
from batchwright.sources.files.readers import File
from batchwright.sources.files.spool import read_spool, write_spool
from batchwright.sources.inputs import Converter
from batchwright_events.records import ColumnFormat, decode_records


@pytest.fixture
def table(tmp_path):
    """Return a File of the text or bytes, or of a workbook with the list of rows."""

    def file(content, kind=None, name="", **options):
        path = tmp_path / (name or "table")
        if isinstance(content, list):
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return File(path, Format.CSV, ReadOptions.of(**options), kind and Converter(kind), name)

    return file


def records(file):
    return [line.record for line in file.lines()]


def input_with(*names):
    return defstruct("Input", [(name, str) for name in names])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("word\nhello\nword\nworld\n", [{"word": "hello"}, {"word": "word"}, {"word": "world"}]),
        (",2022,2023\nOslo,1,2\n", [{"column_1": "Oslo", "2022": "1", "2023": "2"}]),
        ("id,name,\n1,Ann,x\n", [{"id": "1", "name": "Ann", "column_3": "x"}]),
        ("Notes,Notes,Notes_2\na,b,c\n", [{"Notes": "a", "Notes_3": "b", "Notes_2": "c"}]),
        ("Staff\n\nemail\na@example.com\n", [{"email": "a@example.com"}]),
        ("place,heat\nKotel’niki,20°C\n".encode("cp1252"), [{"place": "Kotel’niki", "heat": "20°C"}]),
        ("phone,name\n'+353 1 555 0100,'t Hart\n", [{"phone": "'+353 1 555 0100", "name": "'t Hart"}]),
    ],
)
def test_an_odd_table_is_read(table, content, expected):
    assert records(table(content)) == expected


ADDRESSES = [["email"], *([f"p{n}@example.com", "call" if n >= 20 else None] for n in range(40))]


@pytest.mark.parametrize(
    ("content", "flag", "options", "count"),
    [
        (ADDRESSES, "--header-row 1", {"header_row": 1}, 40),
        ("\n".join(str(uuid.UUID(int=7**n)) for n in (43, 44, 45)), "--columns a", {"columns": ["a"]}, 3),
        ("Ann,30\nBob,25\n", "--columns a,b", {"columns": ["a", "b"]}, 2),
        ("Staff\nName,City\nAnn,Oslo\n", "--header-row 2", {"header_row": 2}, 1),
        ("tags\nred;blue\n", "--header-row 1", {"header_row": 1}, 1),
        ("name\nSmith, John\nDoe, Jane\n", "--delimiter tab", {"delimiter": "tab"}, 2),
        ("id,город\n1,Москва\n".encode("cp1251"), "--encoding cp1251", {"encoding": "cp1251"}, 1),
        ("id,名前\n1,東京\n2,大阪\n".encode("shift_jis"), "--encoding cp932", {"encoding": "cp932"}, 2),
    ],
)
def test_a_refusal_names_the_option_that_reads_the_file(table, content, flag, options, count):
    with pytest.raises(Refusal, match=flag):
        records(table(content))
    assert [line.fault for line in table(content, **options).lines()] == [None] * count


def test_an_input_finds_its_header_whatever_the_other_columns_hold(table):
    assert len(records(table(ADDRESSES, input_with("email")))) == 40
    assert records(table("tags\nred;blue\n", input_with("tags"))) == [{"tags": "red;blue"}]
    assert len(records(table("Staff\nName,1,x,x\nAnn,2,y,z\n", input_with("name")))) == 1


def test_an_input_does_not_choose_between_two_columns_of_one_name(table):
    with pytest.raises(Refusal, match="two columns named 'a'"):
        records(table("a,a\n1,2\n", input_with("a")))
    assert records(table("a,a\n1,2\n", input_with("a"), header_row=1, columns=["b", "a"])) == [{"b": "1", "a": "2"}]


def test_a_broken_cell_fails_its_row_if_the_job_reads_it(table):
    rows = [[], [None, "id", "n", "other"], [None, 1, "#REF!"], [None, 2, 5, "#N/A"], [None, None, "=1+1"]]
    error, unread, formula = table(rows, input_with("id", "n")).lines()
    assert (error.fault, unread.fault) == ("cell C3 has the error #REF!", None)
    assert formula.fault.startswith("cell C5 has a formula with no stored value")


def test_grouped_thousands_and_a_gmt_offset_are_read():
    class Input(Struct):
        n: int
        at: datetime

    cells = {"n": "12,426", "at": "2026-01-31T10:00:00.000GMT-08:00"}
    read = Converter(Input).convert(cells, 2, {"n": ColumnFormat(point_is_usual=True)})
    assert (read.n, read.at.isoformat()) == (12426, "2026-01-31T10:00:00-08:00")


def test_each_of_several_files_has_its_own_header_and_is_named(table, tmp_path):
    files = [table("Staff\n\nid,n\n1,2.5\nid,n\n3\n", name="a.csv"), table("n;n\n1,5;2\n", name="b.csv")]
    assert write_spool(files, tmp_path / "spool", 10, "UTC") == (
        3,
        [
            "a.csv: Passed over 1 row above the header: row 1 ('Staff').",
            "a.csv: Passed over 1 row repeating the header: row 5 ('id, n').",
        ],
    )
    with (tmp_path / "spool").open("rb") as spool:
        a, b = (decode_records(page.data).origin for page in read_spool(spool))
    assert a.faults[6].startswith("in a.csv, it has 1 cells")
    assert (a.spellings["n"].decimal_mark, b.spellings["n"].decimal_mark, b.headers) == (".", ",", {"n_2": "n"})
    with pytest.raises(Refusal, match=r"^c\.csv: The file is empty"):
        write_spool([*files, table("", name="c.csv")], tmp_path / "spool", 10, "UTC")


COLUMNS = {
    "Id": lambda chance: str(chance.randrange(3000, 99999)),
    "Email": lambda chance: f"p{chance.randrange(99)}@example.com",
    "Day": lambda chance: f"2026-01-{chance.randrange(10, 29)}",
    "Name": lambda chance: chance.choice(["Ann", "Bob", "Cy Young"]),
    "City": lambda chance: chance.choice(["Oslo", "Rome", "Cork"]),
}


@pytest.mark.parametrize("seed", range(200))
def test_no_filled_row_is_lost(table, tmp_path, seed):
    chance = random.Random(seed)
    names = chance.sample(list(COLUMNS), chance.randint(1, 5))
    has_header, is_workbook = chance.random() < 0.85, seed % 4 == 0
    titles = [["Staff list"], ["Made by:", "Ann"], [], []]
    above = chance.sample(titles, chance.randint(0, 3)) if has_header else []
    rows = [*above, names] if has_header else []
    note_share = chance.choice([0, 0, 0.2, 0.6])
    for _ in range(chance.randint(3, 30)):
        rows.append([COLUMNS[name](chance) for name in names] + ["Call back"] * (chance.random() < note_share))
        rows += chance.choices([[], [[]], [names] * has_header], [20, 2, 1])[0]
    content = rows
    if not is_workbook:
        width = chance.choice([0, max(map(len, rows))])
        with (tmp_path / "written").open("w", newline="") as file:
            csv.writer(file, delimiter=chance.choice(",;\t")).writerows(row + [""] * (width - len(row)) for row in rows)
        content = (tmp_path / "written").read_bytes()
    kind = input_with(names[0].lower()) if chance.random() < 0.3 else None
    header_row = len(above) + 1 if has_header else 0
    filled = [number for number, row in enumerate(rows, 1) if row]
    is_told = bool(kind and has_header)
    try:
        lines = list((file := table(content, kind)).lines())
    except Refusal as refusal:
        option = {"header_row": header_row} if has_header else {"columns": names}
        assert not is_told
        assert ("--header-row" if has_header else "--columns") in refusal.detail
        lines, is_told = list((file := table(content, kind, **option)).lines()), True
    passed_over = sum(int(re.match(r"Passed over (\d+)", warning)[1]) for warning in file.notes.warnings())
    assert len(lines) + passed_over + (has_header or not is_told) == len(filled)
    # Only a table of nothing but words can hide whether its first row is a record.
    if is_told or not set(names) <= {"Name", "City"}:
        data = {number for number in filled if number > header_row and rows[number - 1] != names}
        assert data <= {line.row for line in lines}


def test_a_value_that_is_a_fields_name_is_not_taken_for_the_header(table):
    with pytest.raises(Refusal, match="--header-row 1"):
        records(table("name,channel\nAnn,sms\nCy,email\nDi,sms\n", input_with("email")))


def test_a_header_that_comes_again_is_passed_over_or_refused(table):
    assert len(records(table("first,last\nAnn,Lee\nFirst,Last\nBo,Kim\n"))) == 2
    assert len(records(table("country,2023\nNO,1\n", columns=["country", "2023"]))) == 1
    with pytest.raises(Refusal, match="another order"):
        records(table("first,last\nAnn,Lee\nlast,first\nKim,Bo\n"))
