PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

# Between them, these tests use every dependency and every extra.
LOWEST_TESTS ?= tests/api/test_contract.py::test_metrics tests/api/test_streams.py tests/cli/test_options.py \
	tests/cli/test_run.py::test_run_fail_look_fix_retry tests/databases/test_addresses.py \
	tests/databases/test_conformance.py tests/databases/test_lending.py tests/databases/test_round_trip.py \
	tests/databases/test_sqlalchemy.py tests/databases/test_sqlalchemy_sessions.py tests/django/test_orm.py \
	tests/engine/test_cron.py tests/events/test_stores.py tests/exports tests/sources/test_files.py \
	tests/sources/test_frames.py tests/sources/test_queries.py tests/test_compose.py
LOWEST_INSTALL = .venv-lowest/bin/uv pip install --quiet --python .venv-lowest

# The tests start hundreds of processes, and each would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench soak lowest

demo: $(VENV)/installed
	$(BIN)/batchwright demo --no-dashboard

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -m 'not slow'

test-slow: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal -m slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev .venv-peers/installed
	$(BIN)/python -m benchmarks $(ONLY)

soak: $(VENV)/installed-dev
	$(BIN)/python -m tests.soak

# The lowest versions are frozen before the test tools are added, so that no tool can raise one.
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet --disable-pip-version-check uv
	$(LOWEST_INSTALL) --resolution lowest-direct --requirement pyproject.toml \
		--extra cluster --extra django --extra parquet --extra postgres
	.venv-lowest/bin/pip freeze > .venv-lowest/versions.txt
	$(LOWEST_INSTALL) --constraint .venv-lowest/versions.txt --editable . \
		hypothesis openpyxl pandas polars pytest pytest-django pytest-timeout sqlmodel
	.venv-lowest/bin/python -m pytest $(LOWEST_TESTS)

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
