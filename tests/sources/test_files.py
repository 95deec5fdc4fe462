import csv
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from batchwright import Refusal, RequestJob
from batchwright.protocol.formats import Format
from batchwright.sources.files.readers import READERS, File
from batchwright.testing import run


class Take(RequestJob):
    def process(self, ctx, request):
        pass


@pytest.fixture
def read(tmp_path):
    def requests(content, name="records.csv", job=Take, **more):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run(job, file=tmp_path / name, **more).requests

    return requests


TABLE = 'id,city,note\n00123,Zürich,"two\nlines, one cell"\n7,Besançon,'
RECORDS = [
    {"id": "00123", "city": "Zürich", "note": "two\nlines, one cell"},
    {"id": "7", "city": "Besançon", "note": ""},
]
SEMICOLONS = 'id;city;note\r\n00123;Zürich;"two\nlines, one cell"\r\n7;Besançon;\r\n'
FORMS = {
    "plain.csv": TABLE,
    "bom.csv": TABLE.encode("utf-8-sig"),
    "utf16.csv": TABLE.encode("utf-16"),
    "windows.CSV": TABLE.encode("cp1252"),
    "semicolons.csv": SEMICOLONS,
    "hint.csv": f"sep=;\r\n{SEMICOLONS}",
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "title.csv": f"Cities of note\n\n{TABLE}",
    "close title.csv": f"Cities of note\n{TABLE}",
    "array.jsonl": json.dumps(RECORDS, indent=2),
    "padded title.csv": f"Cities of note,,\n,,\n{TABLE}\n,,\n\n",
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"count": 2, "records": RECORDS}).encode("utf-16"),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)).encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_one_table_gives_the_same_records(read, name):
    assert [request.input for request in read(FORMS[name], name)] == RECORDS


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_with_a_title_and_a_margin(read):
    rows = [[], [None, "Orders"], [], [None, "id", "n", "on"], [None, "00123", 7, date(2026, 1, 2)]]
    [request] = read(workbook(empty=[], orders=rows), "book.xlsx")
    assert request.input == {"id": "00123", "n": 7, "on": "2026-01-02"}


@pytest.mark.parametrize("name", ["book.csv", "book.tsv", "book.json", "book.jsonl"])
def test_a_workbook_is_read_whatever_its_name_says(read, name):
    [request] = read(workbook(orders=[["id", "n"], ["a", 7]]), name)
    assert request.input == {"id": "a", "n": 7}


@pytest.mark.parametrize(
    ("format", "value", "cell"),
    [
        ("00000", 2035, "02035"),
        ("00000", 902101, "902101"),
        ("[$-409]00000;@", 0, "00000"),
        (r"00000\-0000", 20351234, "02035-1234"),
        ("00000", 1.5, 1.5),
        ("#,##0", 2035, 2035),
        ("0.00", 7, 7),
    ],
)
def test_zeros_that_a_number_format_adds_are_kept(read, format, value, cell):
    book = openpyxl.Workbook()
    for row in ([None, "zip", "n"], [None, value, 7]):
        book.active.append(row)
    for place in ("A2", "B1", "B2", "F2"):
        book.active[place].number_format = format
    book.save(file := io.BytesIO())
    assert [request.input for request in read(file.getvalue(), "book.xlsx")] == [{"zip": cell, "n": 7}]


@pytest.mark.parametrize(
    ("header", "cell"),
    [("text,kind,note", "'-x"), ("text,status,error", "-x"), ("text,status,batchwright_error", "-x")],
)
def test_an_apostrophe_comes_off_only_in_a_file_that_batchwright_wrote(read, header, cell):
    assert read(f"{header}\n'-x,Failed,\n")[0].input["text"] == cell


def test_every_format_has_a_reader():
    assert set(READERS) == set(Format)


def test_a_large_cell_is_kept_and_a_short_row_fails_alone_by_its_number(read):
    large, short, last = read(f"id,text\n1,{'x' * 200_000}\n2\n3,c\n")
    assert (len(large.input["text"]), large.status, last.status) == (200_000, "Succeeded", "Succeeded")
    assert (short.status, short.message[:6]) == ("Failed", "Row 3:")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", 'a,b\n1,"open\n2,3\n', "Row 2"),
        ("a.csv", "", "empty"),
        ("a.csv", "name\nSmith, John\nDoe, Jane\n", "Row 1 could be a title"),
        ("a.csv", "id,,\n1,A,x\n2,B,y\n", "--header-row 1"),
        ("a.csv", "101\n102\n103\n", "looks like a record"),
        ("a.csv", "Ann,ann@example.com\nBob,bob@example.com\n", "looks like a record"),
        ("a.csv", bytes(range(256)) * 9, "not text"),
        ("a.json", '{"a": 1}', "array of records"),
        ("a.json", "[" * 100_000, "nested"),
        ("a.jsonl", '{"a": 1}\n{"a": }\n', "Line 2"),
        ("a.jsonl", f'"{"x" * 5_000_000}"', "4 MB"),
        ("a.xlsx", "not a workbook", "Excel workbook"),
        ("a.xlsx", workbook(one=[["a"], [1]], two=[["b"], [2]]), "several sheets: one, two"),
        ("a.pdf", "%PDF", "must end in"),
    ],
    ids=lambda value: str(value)[:12] if isinstance(value, str) else "bytes",
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(read, name, content, cause):
    with pytest.raises(Refusal, match=cause):
        read(content, name)


class Order(RequestJob):
    class Input(Struct):
        order_id: str
        amount: Decimal
        placed: date
        paid: bool = False
        shipped: datetime | None = None

    def process(self, ctx, request):
        order = request.input
        return f"{order.order_id} {order.amount} {order.placed} {order.paid} {order.shipped}"


@pytest.mark.parametrize(
    "content",
    [
        "order_id,amount,placed,paid\n007,1234.50,2026-02-01,true\n8,2,2026-02-13,false\n",
        ' Order ID ,AMOUNT,Placed,Paid,Extra\n007,"$1,234.50",2/1/2026,Yes,x\n8,2,2/13/2026,,y\n',
        "Order-Id;Amount;Placed;Paid;Shipped\n007;1.234,50;01.02.2026;TRUE;\n8;2;13.02.2026;0;N/A\n",
        "orderId\tamount\tplaced\tpaid\n007\t1 234,50\t1 Feb 2026\ty\n8\t2\tFebruary 13, 2026\tn\n",
    ],
)
def test_input_matches_headers_and_converts_values(read, content):
    assert [request.message for request in read(content, job=Order)] == [
        "007 1234.50 2026-02-01 True None",
        "8 2 2026-02-13 False None",
    ]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("1;12;01/02/2026", "column placed: '01/02/2026' could have its day or its month first"),
        ("1;1.234;2026-01-02", "column amount: '1.234' could mean 1234 or 1.234"),
        ("1;ten;2026-01-02", "column amount: 'ten' is not a number"),
        ("1;;2026-01-02", "column amount: '' is empty"),
        ("1;1;2026-02-30", "not a day in the calendar"),
    ],
)
def test_a_row_that_is_wrong_or_ambiguous_fails_alone_with_its_row_and_column(read, row, problem):
    good, bad = read(f"order_id;amount;placed\n1;5;2026-01-02\n{row}\n", job=Order, max_attempts=3)
    assert (good.status, bad.error_type, bad.attempts, bad.message[:6]) == ("Succeeded", "InvalidInput", 1, "Row 3,")
    assert problem in bad.message


CELLS = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff\x1a"), max_size=8)


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8-sig", "utf-16"]),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, separator, encoding):
    records = [{"id": str(number), "left": left, "right": right} for number, (left, right) in enumerate(rows)]
    with (path := tmp_path_factory.getbasetemp() / "written.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, records[0], delimiter=separator)
        writer.writeheader()
        writer.writerows(records)
    assert [line.record for line in File(path, Format.CSV).lines()] == records


@given(st.binary(max_size=60) | st.text(',;"\n\r a1[]{}:', max_size=40).map(str.encode), st.sampled_from(list(Format)))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content, format):
    (path := tmp_path_factory.getbasetemp() / "any").write_bytes(content)
    try:
        rows = [line.row for line in File(path, format).lines()]
    except Refusal as refusal:
        assert refusal.detail.endswith(".")
    else:
        assert rows == sorted(set(rows))


def test_a_json_number_keeps_digits_that_a_float_would_lose(read):
    [request] = read('[{"order_id": "1", "amount": 12345678901234567.89, "placed": "2026-01-02"}]', "a.json", job=Order)
    assert request.message.split()[1] == "12345678901234567.89"


@pytest.mark.parametrize(
    "due", ["2099-01-31", "2099-01-31 00:00", "31/01/2099", "31 Jan 2099", "2099-01-31T01:00:00.000+01:00"]
)
def test_a_request_s_own_date_is_read_as_people_write_it(read, due):
    assert read(f"input,scheduled_at\nx,{due}\n")[0].scheduled_at == datetime(2099, 1, 31, tzinfo=UTC)


def test_a_request_s_own_date_is_not_guessed(read):
    with pytest.raises(Refusal, match="Row 2, column scheduled_at: '01/02/2099' could have its day or its month first"):
        read("input,scheduled_at\nx,01/02/2099\n")


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("a.jsonl", '{"code": " pad "}', " pad "),
        ("a.json", '[{"input": {"code": " pad "}}]', " pad "),
        ("a.csv", "code,n\n pad ,1", "pad"),
    ],
)
def test_spaces_around_text_are_kept_from_json_and_dropped_from_a_cell(read, name, content, code):
    class Coded(RequestJob):
        class Input(Struct):
            code: str

        def process(self, ctx, request):
            return repr(request.input.code)

    assert [request.message for request in read(content, name, Coded)] == [repr(code)]
