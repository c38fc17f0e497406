PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark reproduce notebooks

demo: $(VENV)/.installed
	$(BIN)/jaxssp run --env random-linear --agent lsvi-ucb --seeds 1024 --episodes 1000 --out out/demo

test: $(VENV)/.installed
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed
	$(BIN)/python scripts/benchmark.py $(ARGS)

reproduce: $(VENV)/.installed
	$(BIN)/python scripts/reproduce.py $(ARGS)

notebooks: $(VENV)/.installed
	$(BIN)/jupyter execute $(ARGS) notebooks/*.ipynb

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
