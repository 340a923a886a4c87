PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install results lock gpu-check gpu-correctness gpu-speed

demo: .venv/.installed
	$(BIN)/padchannel demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

install: .venv/.installed

results: .venv/.installed
	$(BIN)/python scripts/rebuild_results.py

gpu-check: gpu-correctness gpu-speed

gpu-correctness: .venv/.installed-dev
	@$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('This needs a GPU, and torch finds none.')"
	$(BIN)/pytest -m cuda

gpu-speed: .venv/.installed
	$(BIN)/python -m benchmarks.training $(ARGS)

# The versions that the Docker image installs. torch's CUDA libraries follow from its build.
lock: .venv/.installed
	$(BIN)/pip install --dry-run --ignore-installed --quiet --report - . | $(BIN)/python scripts/lock.py > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | .venv/bin/pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@ .venv/.installed
