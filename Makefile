# Each target installs what it needs into .venv. WITH adds packages: make bench WITH=torch
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
GPU_PARTS := gpu gpu-tests gpu-sanitizers gpu-bench gpu-tiles

.PHONY: bench test wheel $(GPU_PARTS)

bench: .venv/bench-installed
	$(if $(WITH),$(INSTALL) $(WITH))
	$(BIN)/fastconv bench $(ARGS)

test: .venv/test-installed
	$(if $(WITH),$(INSTALL) $(WITH))
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

wheel: .venv/wheel-installed
	$(BIN)/python scripts/build_wheel.py

# These install nothing: they use the packages that $(PYTHON) has, and this checkout.
GPU_OUT ?= reports/latest
$(GPU_PARTS):
	$(PYTHON) scripts/gpu/parts.py $@ "$(GPU_OUT)" $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/bench-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) -e . opencv-python-headless
	touch $@

.venv/wheel-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) -e . wheel
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/python
	$(INSTALL) -e '.[test]'
	touch $@
