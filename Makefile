PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/core
	$(BIN)/jostle demo

test: .venv/test
	$(BIN)/pytest

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# torchattacks is a peer that some tests compare with. Its own pins break current packages.
.venv/test: .venv/core
	$(BIN)/pip install --quiet --editable '.[test,lint]' torchvision
	$(BIN)/pip install --quiet --no-deps torchattacks
	touch $@
