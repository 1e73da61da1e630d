PYTHON ?= python3
BIN := .venv/bin
# With no PyTorch in place, pip would fetch the newest build, with gigabytes of GPU libraries.
TORCH := torch==2.13.0
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest

.PHONY: demo test test-slow test-deployment lint generated

demo: .venv/installed
	mkdir -p runs
	$(BIN)/python -m hedgerow.data.demo runs/breast-cancer.csv
	$(BIN)/hedgerow train runs/breast-cancer.csv --target diagnosis --sites 5 --topology ring --out runs/demo --overwrite

test: .venv/installed-dev
	$(PYTEST) -n 2 -m "not (slow or flower or browser or deployment)"

test-slow: .venv/installed-dev
	$(PYTEST) -n 2 --dist loadgroup -m "(slow or browser or flower) and not deployment"

test-deployment: .venv/installed-dev
	$(PYTEST) -n 2 --dist loadfile -m deployment

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: .venv/installed
	$(BIN)/python -m tools.generate

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet $(TORCH) --editable ".[dev,benchmarks]"
	touch $@
