import pytest


def pytest_generate_tests(metafunc):
    """Every test of an engine in this process runs on both stores. test_failover.py has the kills for PostgreSQL."""
    if "local" in metafunc.fixturenames:
        is_for_one = metafunc.definition.get_closest_marker("sqlite_ledger")
        metafunc.parametrize("ledger", ["sqlite ledger", "postgres ledger"][: 1 if is_for_one else 2], indirect=True)


@pytest.fixture
def ledger(request):
    if getattr(request, "param", None) == "postgres ledger":
        return request.getfixturevalue("postgres_server").create_database().url
    return None
