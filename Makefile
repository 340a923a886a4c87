PYTHON ?= python3
# INSTALLED=1 takes the packages that $(PYTHON) has, so that nothing is made or downloaded.
ifdef INSTALLED
RUN := $(PYTHON)
else
RUN := .venv/bin/python
ENV := .venv/.installed
DEV := .venv/.installed-dev
endif
PYTEST := OMP_NUM_THREADS=1 $(RUN) -m pytest --numprocesses 2 --dist worksteal
GPU_TESTS := tests/gpu tests/training tests/evaluation tests/study tests/nn/test_tooling.py

.PHONY: demo test install results lock gpu-check gpu-correctness gpu-speed

demo: $(ENV)
	$(RUN) -m padchannel demo

test: $(DEV)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(PYTEST) -m "not cuda"
	PYTHON=$(RUN) tests/simulated_gpu/run --if-needed env $(PYTEST) -m cuda $(GPU_TESTS)

install: $(ENV)

results: $(ENV)
	$(RUN) scripts/rebuild_results.py

gpu-check: gpu-correctness gpu-speed

gpu-correctness: $(DEV)
	@$(RUN) -c "import sys, torch; torch.cuda.is_available() or sys.exit('This needs a GPU, and torch finds none.')"
	for part in $(GPU_TESTS); do $(RUN) -m pytest -m cuda $$part || exit; done

# Each part stops with status 3 after seven minutes, and the next goes on from there.
gpu-speed: $(ENV)
	for part in $$(seq 60); do \
	    $(RUN) -m benchmarks.training --minutes 7 $(ARGS) && exit; [ $$? = 3 ] || exit; \
	done; exit 3

# The versions that the Docker image installs. torch's CUDA libraries follow from its build.
lock: $(ENV)
	$(RUN) -m pip install --dry-run --ignore-installed --quiet --report - . | $(RUN) scripts/lock.py > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --editable ".[dev]"
	touch $@ .venv/.installed
