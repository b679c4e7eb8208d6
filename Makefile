# The interpreter that .python-version names if it is installed, else python3.
PINNED := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED) -c '' 2>/dev/null && echo $(PINNED) || echo python3)
BIN := .venv/bin
IS_SUPPORTED := -c 'import sys; sys.exit(sys.version_info < (3, 14))'

.PHONY: study test lint lab

study: .venv/.installed
	$(BIN)/cmst run demo

test: .venv/.installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/.installed
	$(BIN)/jupyter lab notebooks

.venv/.installed: pyproject.toml constraints.txt .python-version
	@$(PYTHON) $(IS_SUPPORTED) || { echo "cmst needs Python 3.14 or later: make PYTHON=/path/to/python3.14"; exit 1; }
	test -x $(BIN)/pip && $(BIN)/python $(IS_SUPPORTED) || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --only-binary :all: -c constraints.txt -e '.[dev]'
	touch $@
