PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo benchmark gpu docs reference

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mkdocs build
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

demo: .venv/installed
	$(BIN)/ltss demo

benchmark: .venv/installed
	$(BIN)/python benchmarks/run.py

gpu: .venv/installed
	$(BIN)/python benchmarks/gpu.py

docs: .venv/installed
	$(BIN)/mkdocs serve

reference: .venv/installed
	$(BIN)/python tools/reference.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[export,video,dev]"
	touch $@
