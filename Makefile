# Each target installs what it needs into .venv. WITH adds packages: make bench WITH=torch
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: bench test wheel gpu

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

# This one installs nothing: it uses the packages that $(PYTHON) has, and this checkout.
GPU_OUT ?= reports/latest
SANITIZED := tests/cuda/test_cases.py::test_case \
	tests/cuda/test_gpu.py::test_many_tiles_twice_with_the_same_bits \
	tests/cuda/test_gpu.py::test_the_builders_on_any_geometry
# Every call's status is checked in Python, and NVIDIA's bindings may make calls that fail harmlessly.
SANITIZER := compute-sanitizer --error-exitcode 1 --report-api-errors no
gpu: export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	$(PYTHON) -c 'import sys, fastconv.cuda; sys.exit(fastconv.cuda.missing() or 0)'
	$(PYTHON) -m pytest -q -n auto --maxprocesses 12 tests/cuda/test_cases.py tests/cuda/test_gpu.py \
		tests/cuda/test_rules.py
	$(SANITIZER) --tool memcheck $(PYTHON) -m pytest -q $(SANITIZED)
	$(SANITIZER) --tool racecheck $(PYTHON) -m pytest -q $(SANITIZED)
	$(PYTHON) -m fastconv bench cuda --out $(GPU_OUT) $(ARGS)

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
