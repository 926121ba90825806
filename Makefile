PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
FLOORS := .venv-floors
# A quick choice that reaches the dependencies. `make test-floors FLOOR_TESTS=tests` runs every test.
FLOOR_TESTS ?= tests/catalog/test_reading.py tests/plans/test_resume.py tests/files/test_formats.py \
	tests/atoms/test_find_atoms.py tests/views/test_report.py tests/scoring/test_diagnosis.py \
	-k "exports_read_back or square_images or resumes_from_its_uid or matlab or rough_surface or leads_with or stability_classes"

# The tests' packages are compiled only as they are used, so Python has to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest test-floors check benchmark

demo: .venv/product
	$(BIN)/autostm demo --out demo-output

test: .venv/tests
	$(MAKE) --jobs 2 --no-print-directory check pytest

pytest: .venv/tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-floors: $(FLOORS)/installed
	OMP_NUM_THREADS=1 $(FLOORS)/bin/pytest $(FLOOR_TESTS)

check: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: .venv/peers
	$(BIN)/python -m benchmarks.interfaces

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."

.venv/product: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[test]'
	@touch $@ .venv/product

.venv/peers: .venv/tests
	$(INSTALL) --editable '.[benchmark]'
	@touch $@

# Each `name>=version` under `dependencies` becomes `name==version`. Indirect dependencies are the newest that fit.
$(FLOORS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(FLOORS)
	$(PYTHON) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["project"]["dependencies"], sep="\n")' \
		| sed 's/>=/==/' > $(FLOORS)/floors.txt
	@if grep -v == $(FLOORS)/floors.txt; then echo "Give that dependency a floor in $<."; exit 1; fi
	$(FLOORS)/bin/pip install --quiet --no-compile --requirement $(FLOORS)/floors.txt --editable . \
		hypothesis pytest pytest-timeout
	@touch $@
