PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint format soak redis seaweedfs chromium

# Options go in ARGS, as in: make run ARGS="--port 9000"
run: $(VENV)/.installed redis
	exec $(BIN)/sledge serve $(ARGS)

test: $(VENV)/.installed-dev redis seaweedfs chromium
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

soak: $(VENV)/.installed-dev redis
	$(BIN)/python -m benchmarks.soak $(ARGS)

redis:
	@scripts/install-redis

chromium:
	@scripts/install-chromium

seaweedfs:
	@scripts/install-seaweedfs

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || { echo "Sledge needs Python 3.14. Name it, as in: make run PYTHON=/opt/bin/python3.14"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
