PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
EXTRA ?= dev
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
# Each test process gets one thread; the tests of threading ask for more themselves.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile
MIRRORED := batching convert core dataloading fusion geometry graphbolt measures models nn ops optim \
	sampling sparse subgraph transforms traversal test_inference.py
AVX2_ONLY := NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+bmi,+bmi2,+f16c,+fma \
	ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2

.PHONY: install demo test test-slow test-mirror test-avx2 test-lowest wheels platforms lint manual bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml compat/pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable ".[$(EXTRA)]" --editable ./compat
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# Quick tests again, with their public calls repeated on a GPU, real or pretend.
test-mirror: $(INSTALLED)
	$(PYTEST) -m "not slow" --mirror $(addprefix tests/,$(MIRRORED))

# The quick tier, as on an x86-64 processor without AVX-512.
test-avx2: $(INSTALLED)
	$(AVX2_ONLY) $(PYTEST) -m "not slow"

# The quick tier, with the lowest versions that khop allows.
test-lowest:
	$(MAKE) test PYTHON=python3.10 VENV=build/lowest CONSTRAINTS=constraints-lowest.txt EXTRA=test

wheels: $(INSTALLED)
	$(BIN)/python tools/check_wheels.py

platforms: $(INSTALLED)
	$(BIN)/python tools/check_platforms.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/python tools/check_privacy.py
	$(BIN)/mypy

manual: $(INSTALLED)
	$(BIN)/mkdocs build

# DGL_PYTHON may name an interpreter that has real DGL.
bench: $(INSTALLED)
	$(BIN)/python benchmarks/run.py $(if $(DGL_PYTHON),--dgl $(DGL_PYTHON))
