PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-integration lint install

run: install ## Ask which dropout to use on digits, through the real service
	$(BIN)/dropworks ask digits --budget 2m

test: install ## All that needs no other program
	$(BIN)/pytest -m 'not integration'

test-integration: install ## Clusters, PostgreSQL, S3, the browser and pretrained weights
	$(BIN)/pytest -m integration

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
