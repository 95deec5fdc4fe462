"""Column types, each with values that are easy to get wrong, as SQL literals."""

POSTGRES_SETUP = [
    "CREATE TYPE mood AS ENUM ('ok', 'so, so', 'NULL')",
    "CREATE TYPE pair AS (n numeric, t text, j jsonb, i interval)",
    "CREATE TYPE floatrange AS RANGE (subtype = float8)",
    "CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> 'bad')",
    "CREATE DOMAIN document AS jsonb",
    "CREATE DOMAIN period AS interval",
    "CREATE DOMAIN numbers AS int[]",
]

_JSON = [
    *("[]", "{}", "null", '"123"', '"7"', '"hello"', '"a"', '""', '"null"', '"[1]"', "7", "true", "-0", "1.0", "1.50"),
    *('{"p": 12345678901234567.89}', '["a"]', "[null, [1.10, {}]]", "1e400", "123456789012345678901234567890"),
    *('{"b": 1, "a": {"é": "\\u00e9\\n\\"", "e": 1E-7}}', ' {"k":1,  "k":2} ', "[" * 80 + "]" * 80, "9" * 5_000),
]
_INTERVALS = [
    *("1 mon", "30 days", "1 year 2 mons 3 days 04:05:06.789", "24:00:00", "1 day", "-1 mons +2 days -00:00:01"),
    *("0", "100000 hours", "178000000 years", "-0.000001 s"),
]
_TEXTS = [
    "",
    " ",
    "NULL",
    "null",
    "it's",
    'a "b"',
    "back\\slash",
    "{a,b}",
    "line\nbreak\r",
    "žluť 🐎",
    "123",
    "%s :x $1",
]
_FLOATS = ["0", "-0", "0.1", "NaN", "Infinity", "-Infinity", "1e-40", "7.038531e-26", "3.4028235e38"]
_TIMESTAMPS = [
    *("infinity", "-infinity", "2026-11-01 01:30:00.000001", "0001-01-01 00:00", "9999-12-31 23:59:59.999999"),
    *("0044-03-15 12:00 BC", "12345-01-01 00:00", "1850-01-01 00:00"),
]

_POSTGRES_TEXTS = {
    "json": _JSON,
    "jsonb": _JSON,
    "document": _JSON,
    "interval": _INTERVALS,
    "period": _INTERVALS,
    "interval year to month": ["1 year 1 mon"],
    "smallint": ["-32768", "0"],
    "bigint": ["-9223372036854775808", "9007199254740993"],
    "numeric": ["0", "0.00000000", "1.10", "-1e-20", "1e40", "NaN", "Infinity", "12345678901234567890.123456789"],
    "numeric(6, 2)": ["1.5", "-9999.99"],
    "real": _FLOATS,
    "double precision": [*_FLOATS, "0.30000000000000004", "5e-324", "1.7976931348623157e308"],
    "money": ["-1234.56", "92233720368547758.07"],
    "boolean": ["t", "f"],
    "text": _TEXTS,
    "varchar(20)": _TEXTS,
    "char(5)": ["", "a", "a b  "],
    '"char"': ["a", "\\", ""],
    "name": ["", "Mixed Case"],
    "code": ["", "abc"],
    "bytea": ["", "\\x00", "\\x5c22ff"],
    "date": ["infinity", "-infinity", "0001-01-01", "0044-03-15 BC", "5874897-12-31", "2026-02-28"],
    "timestamp": _TIMESTAMPS,
    "timestamptz": [*_TIMESTAMPS, "2026-10-25 00:30:00Z", "2026-10-25 01:30:00Z"],
    "time": ["00:00", "24:00", "23:59:59.999999"],
    "timetz": ["24:00+02", "12:00:00.5-15:59", "01:02:03+05:53:28"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"],
    "inet": ["10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4", "::1/64"],
    "cidr": ["10.0.0.0/8", "1.2.3.4/32", "::/0"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "bit(3)": ["010"],
    "varbit": ["", "00101"],
    "xml": ["<a b='1'> x </a>", "text &amp; <b/>"],
    "tsvector": ["", "a:1A 'b c':2 'it''s'"],
    "tsquery": ["a & !(b | c:*)"],
    "jsonpath": ["$.a ? (@ > 1.50)"],
    "point": ["(0.1,-0)"],
    "line": ["{1,-1,0.1}"],
    "lseg": ["[(0,0),(1,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]", "((0,0),(1,1))"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),0.1>"],
    "pg_lsn": ["16/B374D848"],
    "oid": ["0", "4294967295"],
    "regclass": ["pg_class"],
    "mood": ["ok", "so, so", "NULL"],
    "pair": ["(,,,)", '(1.10,"a,""b""",null,"1 mon")'],
    "int4range": ["empty", "(,)", "(1,5]"],
    "int8range": ["[9007199254740993,)"],
    "numrange": ["(1.10,1.20]", "[-Infinity,Infinity]"],
    "daterange": ["[2026-01-01,infinity)", "(,2026-01-01]"],
    "tsrange": ["[-infinity,2026-01-01 00:00:00.5]"],
    "tstzrange": ["[2026-10-25 00:30Z,2026-10-25 01:30Z)", "[2026-01-01,infinity]"],
    "floatrange": ["[0.1,0.30000000000000004)"],
    "int4multirange": ["{}", "{[1,2),[5,)}"],
    "tstzmultirange": ["{[2026-01-01,infinity)}"],
    "numbers": ["{}", "[0:1]={1,NULL}"],
}


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


def postgres_columns():
    """Yield each PostgreSQL type with its literals, and then the array of that type with its literals."""
    for kind, texts in _POSTGRES_TEXTS.items():
        literals = [f"{quoted(text)}::{kind}" for text in texts]
        yield kind, literals
        first, last, every = literals[0], literals[-1], ", ".join(literals)
        arrays = ["'{}'", f"ARRAY[{every}, NULL]", f"array_fill({last}, ARRAY[2], ARRAY[-3])"]
        arrays += [f"ARRAY[[{first}, NULL], [{last}, {first}]]", f"array_fill({first}, ARRAY[1, 2], ARRAY[0, 5])"]
        yield f"{kind}[]", ["'{}'", """'{"[0:1]={1,NULL}"}'"""] if kind == "numbers" else arrays


_STORAGE_CLASSES = [
    *("0", "-9223372036854775808", "9007199254740993", "1.0", "0.1", "-0.0", "9e999", "5e-324", "1e20"),
    *("x''", "x'00ff'", "x'313233'", "'007'", "'1.10'", "'1e3'", "' 1'", "'a' || char(0) || 'b'", "'[]'"),
    *map(quoted, _TEXTS),
]


def sqlite_columns():
    """Yield column types that cover every SQLite affinity, each with values of every storage class."""
    for kind in ("INTEGER", "REAL", "TEXT", "BLOB", "NUMERIC", "", "DECIMAL(6, 2)", "DATETIME", "BOOLEAN", "JSON"):
        yield kind, _STORAGE_CLASSES
