PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL := jaxssp/_fused/kernel
SIZES := $(addprefix -DJAXSSP_,STATES=6 ACTIONS=3 DIM=3 ACTIVE=4 PAIRS=18)
SWITCHES = $(patsubst %,-DJAXSSP_%=$(1),FLOAT64 OWN_PROBLEMS BINARY ESCAPES COUNTS)

# The environments are installed without bytecode, so Python must be free to keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint sanitize cuda benchmark reproduce notebooks docs

demo: $(VENV)/.test
	$(BIN)/jaxssp run --env random-linear --agent lsvi-ucb --seeds 1024 --episodes 1000 --out out/demo

test: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow" $(ARGS)

test-all: $(VENV)/.test
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(KERNEL)/*
	for flags in "-march=native $(call SWITCHES,0)" "$(call SWITCHES,1)"; do \
	  for build in runs:lsvi_ucb runs:lsvi_adaptive steps:replay steps:tables steps:horizon_free; do \
	    $(CXX) -std=c++17 -O2 -Wall -Wextra -Werror $$flags -DJAXSSP_AGENT=$${build#*:} $(SIZES) \
	    -isystem "$$($(BIN)/python -c 'import jax; print(jax.ffi.include_dir())')" \
	    -c $(KERNEL)/$${build%:*}.cc -o /dev/null || exit; done; \
	done

# The kernel's tests under GCC's address and undefined-behaviour sanitizers. Python leaks by design.
sanitize: $(VENV)/.test
	CXX="g++ -g -fsanitize=address,undefined -fno-sanitize-recover=all" ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(BIN)/pytest -q -n 2 --capture=sys tests/fused/test_fused.py tests/fused/test_steps.py -k "not float32"

# NVIDIA's packages take several GB, so they get an environment of their own.
cuda:
	$(MAKE) $(VENV)-cuda/.cuda13 VENV=$(VENV)-cuda
	$(VENV)-cuda/bin/python scripts/check_cuda.py

benchmark: $(VENV)/.test
	$(BIN)/python scripts/benchmark.py $(ARGS)
	$(if $(ARGS),,$(BIN)/python scripts/benchmark_solver.py)

reproduce: $(VENV)/.test
	$(BIN)/python scripts/reproduce.py $(ARGS)

notebooks: $(VENV)/.dev
	$(BIN)/jupyter execute $(ARGS) notebooks/*.ipynb
	$(BIN)/python scripts/strip_timestamps.py notebooks/*.ipynb

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . build/site
	@echo "open build/site/docs/site/index.html"

# Each target installs only the extra that it needs.
$(VENV)/.test $(VENV)/.dev $(VENV)/.cuda13: $(VENV)/.%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
