PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(BIN)/kgzoo fit --data.source demo-films --out $(DEMO)
	@echo
	$(BIN)/kgzoo recommend $(DEMO) --user user-001 --user user-002 -k 5
	@echo
	$(BIN)/kgzoo explain $(DEMO) --user user-001 --item "$$($(BIN)/kgzoo recommend $(DEMO) --user user-001 -k 1 --format csv | tail -n 1 | cut -d, -f3)"

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.installed
