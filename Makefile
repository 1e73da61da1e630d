PYTHON ?= python3
BIN := .venv/bin
LOCK := requirements.lock
# The lock limits pip's choices, in the environment in which it builds the package too.
INSTALL := PIP_CONSTRAINT=$(LOCK) $(BIN)/pip install --quiet $(PIP_OPTIONS)
# `make lock` keeps this release, since a later one may bring gigabytes of GPU libraries.
TORCH := torch==2.13.0
# The tests start Python hundreds of times, so they need bytecode even where the environment turns it off.
PYTEST = PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest
# Tests of real services sleep much of the time, so four workers keep two cores busy.
SIDE_BY_SIDE := $(PYTEST) -n 4 --dist loadgroup
INTEGRATION := slow or flower or browser or deployment
QUICK := -n 2 --dist worksteal -m "not ($(INTEGRATION) or extended)"

.PHONY: demo test test-newest test-integration test-slow test-deployment test-extended test-all lint generated lock

demo: .venv/installed
	mkdir -p runs
	$(BIN)/python -m hedgerow.data.demo runs/digits.csv
	$(BIN)/hedgerow train runs/digits.csv --target digit --sites 5 --folds 3 --out runs/demo --overwrite
	$(BIN)/hedgerow predict runs/demo runs/digits.csv --max-error 0.05 --out runs/digits-labelled.csv

# The quick tests, and the examples in docstrings.
test: .venv/installed-dev
	$(PYTEST) $(QUICK)

# The quick tests without the lock: the newest dependencies, on the newest Python that has a CPU build of PyTorch.
# It takes both of these from conda-forge, with micromamba.
test-newest: BIN := .venv-newest/bin
test-newest:
	rm -rf .venv-newest
	micromamba create --quiet --yes --prefix ./.venv-newest --override-channels --channel conda-forge pip 'pytorch=*=cpu*'
	$(BIN)/pip install --quiet --upgrade numpy --editable ".[test,benchmarks]"
	$(BIN)/python --version
	$(PYTEST) $(QUICK)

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

# Rewrites the lock with the newest versions that pyproject.toml allows. Run it with the oldest supported Python.
lock:
	rm -rf .venv-lock
	$(PYTHON) -m venv .venv-lock
	.venv-lock/bin/pip install --quiet --no-compile $(TORCH) hatchling editables --editable ".[test,lint,benchmarks]"
	{ echo "# Written by \`make lock\`."; .venv-lock/bin/pip freeze --exclude-editable | sed 's/+.*//'; } > $(LOCK)
	rm -rf .venv-lock

.venv/installed: pyproject.toml $(LOCK)
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[test,lint,benchmarks]"
	touch $@
