import pytest
from psycopg.conninfo import conninfo_to_dict

from batchwright import Refusal
from batchwright.databases.registry import is_same_database, parse_address
from tests.support.services import JOBS, command

TWO_HOSTS = {"host": "a,b", "port": "1,2", "dbname": "d"}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (
            "postgresql://u:p%20w%40%25@h:1/d",
            {"user": "u", "password": "p w@%", "host": "h", "port": "1", "dbname": "d"},
        ),
        ("postgresql+psycopg://u:p/w#+?@h/d", {"user": "u", "password": "p/w#+?", "host": "h", "dbname": "d"}),
        (
            "postgres://h/d?password=a%26b&options=-c%20x%3D1",
            {"host": "h", "dbname": "d", "password": "a&b", "options": "-c x=1"},
        ),
        ("host=h password='p \\' w' dbname=d", {"host": "h", "password": "p ' w", "dbname": "d"}),
        (
            "postgresql://h:1/d?user=me@corp&password=a@b",
            {"host": "h", "port": "1", "dbname": "d", "user": "me@corp", "password": "a@b"},
        ),
        ("postgresql://a:1,b:2/d", TWO_HOSTS),
        ("postgresql:///d?host=a:1&host=b:2", TWO_HOSTS),
        ("postgresql:///d?host=a,b&port=1,2", TWO_HOSTS),
        ("postgresql://[::1]:1/my%20db", {"host": "::1", "port": "1", "dbname": "my db"}),
        ("postgresql://u@/d?host=/run/postgresql", {"user": "u", "host": "/run/postgresql", "dbname": "d"}),
    ],
)
def test_an_address_is_read_as_libpq_or_sqlalchemy_would(text, settings):
    address = parse_address(text)
    assert conninfo_to_dict(address.target) == settings
    settings = {name: value for name, value in settings.items() if name != "password"}
    assert conninfo_to_dict(parse_address(address.url).target) == settings


def test_options_that_only_affect_connecting_do_not_make_another_database():
    url = "postgresql://u@h/d"
    assert is_same_database(url, "host=h port=5432 user=u dbname=d connect_timeout=30 sslmode=require")
    assert not any(
        is_same_database(url, other) for other in (f"{url}2", f"{url}?options=-csearch_path%3Dx", "d.sqlite")
    )


@pytest.mark.parametrize(
    "text",
    [
        "postgres:/u:hunter2@h/d",
        "u:hunter2@h/d",
        "host=h password=x hunter2",
        "postgresql://u:a@hunter2@h/d",
        "mysql://u:hunter2@h",
    ],
)
def test_an_address_that_cannot_be_read_is_not_repeated(text):
    with pytest.raises(Refusal) as refusal:
        parse_address(text)
    assert "hunter2" not in refusal.value.detail


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://spaced:p%20w%27rd%2B@127.0.0.1:1,127.0.0.1:{}/{}",
        "host=127.0.0.1 port={} dbname={} user=spaced password='p w\\'rd+'",
    ],
)
def test_a_password_with_odd_characters_connects_and_is_never_shown(postgres_server, postgres, tmp_path, address):
    postgres.with_items(1).execute(
        "DROP ROLE IF EXISTS spaced", "CREATE ROLE spaced LOGIN SUPERUSER PASSWORD 'p w''rd+'"
    )
    address = address.format(postgres_server.port, postgres.url.rpartition("/")[2])
    (tmp_path / "jobs.py").write_text(
        "import os\nfrom batchwright import *\n"
        "class Tell(RequestJob):\n"
        "    def start(self, ctx): return ctx.db.query('SELECT id FROM item')\n"
        "    def process(self, ctx, request): raise ValueError(os.environ['BATCHWRIGHT_DB'])\n"
    )
    ran = command("run", "jobs.py", cwd=tmp_path, env={"BATCHWRIGHT_DB": address})
    refused = command(
        "run",
        f"{JOBS}:Append",
        cwd=tmp_path,
        env={"BATCHWRIGHT_DB": address.replace("rd+", "rdX").replace("rd%", "rdX%")},
    )
    assert ("ValueError" in ran.stdout, "cannot be reached" in refused.stderr) == (True, True)
    shown = "".join([ran.stdout, ran.stderr, refused.stderr, command("export", cwd=tmp_path).stdout])
    assert not any(spelling in shown for spelling in ("w'rd", "w\\'rd", "w\\\\'rd", "w%27rd"))
