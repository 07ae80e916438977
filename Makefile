# Needs Python 3.11 or later, and make. Choose the interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test faults lint install

demo: .venv/.installed
	$(BIN)/gemsbok demo

test: .venv/.installed-dev
	$(BIN)/pytest --ignore=tests/faults

faults: .venv/.installed-dev
	$(BIN)/pytest tests/faults

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Gemsbok needs Python 3.11 or later: name one, as in `make PYTHON=python3.11`")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Gemsbok into .venv, which takes a minute or two the first time"
	$(INSTALL) -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Gemsbok and its development tools into .venv"
	$(INSTALL) -e '.[dev]'
	@touch .venv/.installed $@
