PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint test-upstream bench docs

setup: .venv/.installed

# Bytecode is compiled now because a cloud's SDK takes several seconds to import without it.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraints constraints.txt \
		--editable '.[sandbox]' --group dev
	touch $@

demo: setup
	$(BIN)/gpufleet sandbox rosa
	$(BIN)/gpufleet sandbox oke

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
