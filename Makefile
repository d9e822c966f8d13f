PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,$(shell \
	$(name) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $(name))))
BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/$(BIN)
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
# One broker and one database serve all of pytest's processes. Files keep the order that conftest.py
# gives them, because xdist would start those with the fewest tests last, and they are the longest.
PYTEST := $(BIN)/python scripts/with_services.py $(BIN)/pytest --numprocesses 5 --dist loadfile \
	--no-loadscope-reorder

.PHONY: dev demo test test-slow lint test-providers test-gateway test-client simulate chaos bench \
	lock system-packages

dev: .venv/.runtime
	@exec $(BIN)/tocsin dev $(if $(PORT),--port $(PORT))

demo: .venv/.runtime
	@exec $(BIN)/python examples/demo.py $(if $(STAY),--stay) $(if $(SPEED),--speed $(SPEED)) $(if $(FILE),"$(FILE)")

test: lint system-packages
	$(PYTEST) -m "not slow"

test-slow: .venv/.dev system-packages
	$(PYTEST) -m "slow and not alone"
	$(PYTEST) --numprocesses 0 -m alone

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-providers: .venv/.dev system-packages
	$(PYTEST) tests/providers tests/streams/test_providers.py

test-gateway: .venv/.dev system-packages
	$(PYTEST) tests/gateway

test-client: .venv/.dev system-packages
	$(PYTEST) tests/browser

simulate: .venv/.dev
	@$(BIN)/python -m tests.simulation $(if $(SEED),--seed $(SEED)) $(if $(SEEDS),--seeds $(SEEDS))

chaos: .venv/.dev
	@$(BIN)/python -m tests.chaos.planted
	@$(BIN)/python -m tests.chaos.silence
	@$(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED))

bench: .venv/.dev system-packages
	@$(BIN)/python -m benchmarks $(if $(FILE),--file "$(FILE)") $(ARGS)

# uv's own lock file would record the address of the package index.
lock: .venv/.dev
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
		--no-annotate --output-file requirements.lock pyproject.toml

system-packages: | $(BIN)/python
	@scripts/system-packages

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "Tocsin needs Python 3.11 or later."; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.runtime
