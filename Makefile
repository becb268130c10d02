# Each target sets up what it needs in .venv. PORT=9000 moves the demo; ARGS="-k risk" goes to pytest or bench.
PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable

.PHONY: run test check lint docs hooks bench kafka

run: .venv/installed
	$(BIN)/onemore demo --port $(PORT)

test: .venv/installed-test
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

check: lint
	$(BIN)/pytest -n 3 --dist loadgroup -m "not slow" $(ARGS)

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed
	$(BIN)/python -m docs.generate

hooks: .venv/installed-test .venv/installed-lint
	$(BIN)/pre-commit install

bench: .venv/installed-bench .venv/quix/installed
	$(BIN)/python -m benchmarks $(ARGS)

kafka: .venv/installed-test
	$(BIN)/python -m tests.support.broker

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Onemore needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/uv
	$(INSTALL) '.[$*]'
	@touch $@

.venv/quix/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/quix
	$(BIN)/uv pip install --quiet --python .venv/quix/bin/python --group quix
	@touch $@
