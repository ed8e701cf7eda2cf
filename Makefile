# Each target installs what it needs into .venv. WITH adds packages: make bench WITH=torch
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: bench test

bench: .venv/bench-installed
	$(if $(WITH),$(INSTALL) $(WITH))
	$(BIN)/fastconv bench $(ARGS)

test: .venv/test-installed
	$(if $(WITH),$(INSTALL) $(WITH))
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/bench-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) -e . opencv-python-headless
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[test]'
	touch $@
