PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test check benchmark

demo: .venv/product
	$(BIN)/autostm demo --out demo-output

test: check
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/peers
	$(BIN)/python -m benchmarks.interfaces

.venv/product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/tests: .venv/product
	$(INSTALL) --editable '.[test]'
	@touch $@

.venv/peers: .venv/tests
	$(INSTALL) --editable '.[benchmark]'
	@touch $@
