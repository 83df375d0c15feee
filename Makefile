# Each target first sets up what it needs: a virtual environment, torch and the build.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= 2.13.0

SHELL := bash -o pipefail

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Byte-compiling every module takes a minute, so Python caches the few that it imports.
INSTALL := $(BIN)/pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest
CXX_FILES := $(shell find csrc examples tests -name '*.cpp' -o -name '*.h')
# Torch has ninja print each command in full. This cuts them to "[3/14] file", and passes the rest.
COMPILE := $(BIN)/python setup.py --quiet build_ext --inplace 2>&1 \
  | sed -E 's|^(\[[0-9]+/[0-9]+\]) .* -c [^ ]*/([^ /]+) -o .*|\1 \2|'

.PHONY: build wheel demo test lint format bench grid cliffs compiled-cliffs launches coefficients
.PHONY: clean long sweep search programs sanitize leaks huge emulate clang mac installs convert
.PHONY: trainers other-torch
.PRECIOUS: $(VENV)/.with-%

$(VENV)/.ready:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch==$(TORCH) numpy ninja 'setuptools>=77'
	@$(COMPILE)
	$(INSTALL) --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/.with-%: pyproject.toml $(VENV)/.ready
	$(INSTALL) --no-build-isolation --editable '.[$*]'
	touch $@

TOOLS := $(VENV)/.with-test,onnx,lint
TESTABLE := $(TOOLS) build

build: $(VENV)/.ready
	@$(COMPILE)

# The wheel is built in a fresh environment from a copy of the sources, so no stale file gets in.
wheel:
	rm -rf build/$@ && mkdir -p build/$@
	cp -R pyproject.toml setup.py README.md csrc tools torch_ops build/$@
	$(PYTHON) -m venv build/$@/.venv
	source build/$@/.venv/bin/activate && \
	  pip install --no-compile torch==$(TORCH) numpy ninja 'setuptools>=77' && \
	  TORCH_OPS_PIN_TORCH=1 pip wheel --no-build-isolation --no-deps --wheel-dir dist build/$@

demo: build
	$(BIN)/python examples/demo.py

test: $(TESTABLE)
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal -m 'not long' $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/manual_code.py build/manual
	$(BIN)/mypy --config-file tools/users_mypy.ini build/manual examples
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: $(TOOLS)
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

bench: $(VENV)/.with-bench build
	$(BIN)/python -m benchmarks $(ARGS)

grid cliffs: $(VENV)/.with-bench build
	$(BIN)/python -m benchmarks.$@ $(ARGS)

compiled-cliffs: $(VENV)/.with-bench build
	$(BIN)/python -m benchmarks.compiled

launches: build
	$(BIN)/python -m benchmarks.launches

coefficients: $(TOOLS)
	$(BIN)/python tools/coefficients.py > csrc/math/coefficients.h

clean:
	rm -rf build dist torch_ops/_lib

# The slow checks, which docs/testing.md describes.

long: $(TESTABLE)
	$(PYTEST) -n auto --maxprocesses 4 -m long $(ARGS)

sweep: ARGS = -n auto -rP
search programs: ARGS = -n auto
installs: $(VENV)/.with-uv
mac: $(VENV)/.with-uv $(VENV)/.with-zig
convert: $(VENV)/.with-openvino
trainers: $(VENV)/.with-trainers
sweep search programs leaks huge emulate mac installs convert trainers: $(TESTABLE)
	$(PYTEST) tests/slow/test_$@.py $(ARGS)

# A copy of the sources in build/<target>, for a build that must not replace the usual one.
COPY = mkdir -p build/$@ && git ls-files -co --exclude-standard | tar -cf - -T - | tar -xf - -C build/$@
IN_COPY = cd build/$@ && export PYTHONPATH=$$PWD &&
INSTRUCTION_SETS = $(shell cd tests/support && $(BIN)/python -c \
  'import helpers; print(*map(str.lower, helpers.instruction_sets()))')
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# Without these, one instrumented kernel takes many minutes to compile.
SANITIZERS += -fno-sanitize-address-use-after-scope -fno-schedule-insns

sanitize: $(TESTABLE)
	$(COPY)
	$(IN_COPY) TORCH_OPS_CXXFLAGS='-O1 -g1 $(SANITIZERS)' LDFLAGS='$(SANITIZERS)' \
	  $(COMPILE)
	$(IN_COPY) for set in $(INSTRUCTION_SETS); do \
	  ATEN_CPU_CAPABILITY=$$set ASAN_OPTIONS=detect_leaks=0 \
	  LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	  $(PYTEST) -q --capture=sys -m 'kernel and not allocates' || exit 1; done

clang: $(TESTABLE)
	$(COPY)
	$(IN_COPY) CC=clang CXX=clang++ TORCH_OPS_CXXFLAGS=-Werror \
	  $(COMPILE)
	$(IN_COPY) $(PYTEST) -n auto -m kernel && $(PYTEST) tests/package/test_loading.py

other-torch: torch-2.11.0-python-3.10 torch-2.16.0-python-3.13

# The tests against the last commit, which uv installs from a git URL beside the given torch.
torch-%: $(VENV)/.with-uv
	rm -rf build/$@ && git clone --quiet . build/$@ && rm -r build/$@/torch_ops
	uv venv --seed --python $(word 3,$(subst -, ,$*)) build/$@/.venv
	cd build/$@ && source .venv/bin/activate && \
	  uv pip install torch==$(firstword $(subst -, ,$*)) 'setuptools>=77' ninja && \
	  uv pip install --no-build-isolation --refresh-package torch-ops \
	    'torch-ops[test,onnx] @ git+file://$(CURDIR)' && \
	  python -m pytest -n auto $(ARGS)
