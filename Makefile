PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-integration lint install

run: install ## Train an example on digits, through the real service
	$(BIN)/dropworks run examples/digits.yaml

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
