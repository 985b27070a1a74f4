PYTHON ?= python3
BIN := .venv/bin
# Each test process would otherwise compile the tests, and whatever `setup` leaves out, anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint test-upstream bench docs pictures

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable '.[sandbox]' --group dev
	$(BIN)/python scripts/compile_bytecode.py
	touch $@

demo: setup
	$(BIN)/gpufleet sandbox rosa
	$(BIN)/gpufleet sandbox oke

# Three processes fill two cores, since each spends part of its time waiting on the cluster.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m 'not extended'

test-upstream: setup
	path=$$($(BIN)/python scripts/upstream_tools.py) && \
		PATH=$$path $(BIN)/pytest --numprocesses 2 --dist loadgroup -m 'e2e or extended'

bench: setup
	$(BIN)/python -m benchmarks $(ONLY)

docs: setup
	$(BIN)/python scripts/stack_reference.py > docs/stack-reference.md
	$(BIN)/python scripts/rule_reference.py > docs/rules.md

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pictures: setup
	$(BIN)/python scripts/record_pictures.py
