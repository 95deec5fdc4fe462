import signal
from contextlib import closing

import pytest
from hypothesis import settings

from tests.support.databases import Database, PgBouncer, Postgres
from tests.support.gate import Gate
from tests.support.services import Local, Process
from tests.support.web import Web

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and its children would too
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres_server():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    return postgres_server.create_database()


@pytest.fixture(scope="session")
def pgbouncer(postgres_server):
    with closing(PgBouncer(postgres_server)) as pooler:
        yield pooler


@pytest.fixture
def pooled(pgbouncer, postgres):
    return pgbouncer.before(postgres)


@pytest.fixture(params=["postgres", "pooled"])
def any_postgres(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres", "pooled"])
def any_db(request):
    """Every dialect, and every way of reaching one."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def sqlite(tmp_path):
    (tmp_path / "data.sqlite").touch()
    return Database(tmp_path / "data.sqlite")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def gate():
    yield (gate := Gate())
    gate.open()


@pytest.fixture
def web():
    with closing(Web()) as server:
        yield server


def pytest_generate_tests(metafunc):
    """Tests of the engine and the runtime run on both stores. test_failover.py has the kills for PostgreSQL."""
    if "local" in metafunc.fixturenames and metafunc.definition.path.parent.name in ("engine", "runtime"):
        is_for_one = metafunc.definition.get_closest_marker("sqlite_ledger")
        metafunc.parametrize("ledger", ["sqlite ledger", "postgres ledger"][: 1 if is_for_one else 2], indirect=True)


@pytest.fixture
def ledger(request):
    """The setting `ledger`. Without it, a service has its own SQLite ledger."""
    if getattr(request, "param", None) == "postgres ledger":
        return request.getfixturevalue("postgres_server").create_database().url
    return None


def _services(kind, folder, ledger):
    started = []

    def start(**settings):
        started.append(kind(settings.pop("folder", folder), **{"ledger": ledger} | settings))
        return started[-1]

    yield start
    for service in started:
        service.close()


@pytest.fixture
def local(tmp_path, ledger):
    yield from _services(Local, tmp_path / ".batchwright", ledger)


@pytest.fixture
def process(tmp_path, ledger):
    yield from _services(Process, tmp_path / ".batchwright", ledger)


@pytest.fixture
def service(local):
    return local()


@pytest.fixture
def client(service):
    return service.client
