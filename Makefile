PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# More processes than cores, because most tests wait rather than compute.
JOBS ?= 4

.PHONY: demo test test-lowest test-newest lint format crd dashboard bench soak install constraints

demo: .venv/base-installed
	@$(BIN)/pumphouse demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup $(ARGS)

test-lowest: install
	.ci/test-lowest $(ARGS)

test-newest: install
	.ci/test-newest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# The chart has a copy, because Flux and others drop a link that leads out of the chart.
crd: install
	$(BIN)/python -m pumphouse_operator.crd > crds/workergroups.yaml
	cp crds/workergroups.yaml charts/pumphouse/files/workergroups.yaml

dashboard: install
	$(BIN)/python -m charts.grafana_dashboard > charts/pumphouse/dashboards/pickup.json

bench: install
	PATH="$(CURDIR)/$(BIN):$$PATH" benchmarks/run $(ARGS)

soak: install
	$(BIN)/python -m tests.soak $(ARGS)

install: .venv/dev-installed

# Moves every pin to the newest release that pyproject.toml allows. Use the oldest Python we support.
constraints:
	rm -rf .venv && $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Pumphouse needs Python 3.11 or later: try make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/base-installed
