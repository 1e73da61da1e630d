PYTHON ?= python3
BIN := .venv/bin
# With no PyTorch in place, pip would fetch the newest build, with gigabytes of GPU libraries.
TORCH := torch==2.13.0
# The tests start Python hundreds of times, so they need bytecode even where the environment turns it off.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest
# Tests of real services sleep much of the time, so four workers keep two cores busy.
SIDE_BY_SIDE := $(PYTEST) -n 4 --dist loadgroup
INTEGRATION := slow or flower or browser or deployment

.PHONY: demo test test-integration test-slow test-deployment test-extended test-all lint generated

demo: .venv/installed
	mkdir -p runs
	$(BIN)/python -m hedgerow.data.demo runs/breast-cancer.csv
	$(BIN)/hedgerow train runs/breast-cancer.csv --target diagnosis --sites 5 --topology ring --out runs/demo --overwrite

# The quick tests, and the examples in docstrings.
test: .venv/installed-dev
	$(PYTEST) -n 2 --dist worksteal -m "not ($(INTEGRATION) or extended)"

# The rest of what CI runs. The next two targets are its halves.
test-integration: .venv/installed-dev
	$(SIDE_BY_SIDE) -m "($(INTEGRATION)) and not extended"

test-slow: .venv/installed-dev
	$(SIDE_BY_SIDE) -m "($(INTEGRATION)) and not (deployment or extended)"

test-deployment: .venv/installed-dev
	$(SIDE_BY_SIDE) -m "deployment and not extended"

# Only what CI leaves out.
test-extended: .venv/installed-dev
	$(SIDE_BY_SIDE) -m extended

# Every test. Run it after changing the engines, the federation, checkpoints or messages.
test-all: .venv/installed-dev
	$(SIDE_BY_SIDE)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: .venv/installed
	$(BIN)/python -m tools.generate

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(PIP_OPTIONS) $(TORCH) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet $(PIP_OPTIONS) $(TORCH) --editable ".[dev,benchmarks]"
	touch $@
