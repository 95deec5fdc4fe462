import pytest

from batchwright import Refusal
from batchwright.settings import load_settings


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_come_before_the_environment_and_that_before_the_file(tmp_path, monkeypatch):
    toml = 'slots = 1\nport = 1\nflex_queue = 1\nlimits = "apex"\n[databases]\nother = "other.sqlite"\n'
    (tmp_path / "batchwright.toml").write_text(toml)
    for name, value in {"SLOTS": "2", "PORT": "2", "LIMITS_QUERIES": "7", "DB": "sqlite:///crm.sqlite"}.items():
        monkeypatch.setenv(f"BATCHWRIGHT_{name}", value)
    settings = load_settings({"slots": 3, "port": None})
    assert (settings.slots, settings.port, settings.flex_queue) == (3, 2, 1)
    assert (settings.ceilings()["queries"], settings.ceilings()["writes"]) == (7, 150)
    assert settings.databases == {"other": str(tmp_path / "other.sqlite"), "default": str(tmp_path / "crm.sqlite")}


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("slot = 2", "Did you mean 'slots'?"),
        ("slots = 0", ">= 1"),
        ("slots =", "line 1"),
        ('timezone = "Mars"', "Mars"),
    ],
)
def test_a_mistake_is_named(tmp_path, toml, cause):
    (tmp_path / "batchwright.toml").write_text(toml + "\n")
    with pytest.raises(Refusal, match=cause):
        load_settings({})
