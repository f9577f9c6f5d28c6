# Each target sets up what it needs in .venv, so a machine needs only Python 3.15 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PEERS = benchmarks/peers
PEER_PYTHON ?= python$(shell cat $(PEERS)/.python-version)

.PHONY: demo test lint docs bench dist clean
.PRECIOUS: $(VENV)/.with-%

demo: $(VENV)/.installed
	@$(BIN)/qcog demo

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build --strict
	@echo "Open site/index.html"

bench: $(VENV)/.with-benchmarks
	@$(MAKE) --silent $(PEERS)/.venv/.installed || echo "cvxpy and ncpol2sdpa cannot run: $(PEER_PYTHON) could not install them."
	$(BIN)/python -m benchmarks $(ARGS)

dist: $(VENV)/.with-release
	rm -rf dist
	$(BIN)/python -m build --quiet

clean:
	rm -rf .venv $(PEERS)/.venv build dist site *.egg-info .*_cache

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("qcog needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.with-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@ $(VENV)/.installed

$(PEERS)/.venv/.installed: $(PEERS)/requirements.txt
	$(PEER_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
