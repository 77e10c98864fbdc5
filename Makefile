# Every target sets up what it needs in a virtual environment. On a machine with an NVIDIA GPU,
# `make test EXTRAS=all,cuda13` (or cuda12) runs the kernels there.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= all
NVRTC ?= 12.0 12.8 13.0
BIN := $(VENV)/bin
NVRTC_TESTS := tests/gpu/test_compilation.py
LONG_TESTS := $(patsubst %,tests/%.py, \
  $(addprefix bench/test_bench_,command patched real) \
  $(addprefix cpu/test_cpu_,fft processes processors transform) \
  $(addprefix dropins/test_,fir_array_kinds scipy_suites windows_sweep) \
  $(addprefix frameworks/test_,gradient_kernels jax torch_compile) \
  $(addprefix gpu/test_,barriers guard other_cards sequence whole_arrays) \
  $(addprefix native/test_,drawn_calls missing_data_sweep real_data upsampling_sweep) \
  files/test_cluster fuse/test_fused_formulas streams/test_partitioned_sweep)
PYTEST := $(BIN)/python -m pytest -n auto --dist worksteal
INSTALL := $(BIN)/python -m pip install --quiet
NATIVE_SOURCES = $(shell find src tests examples -name '*.cuh' -o -name '*.cu' -o -name '*.h' -o -name '*.cpp')

.PHONY: demo test test-long test-oldest lint frameworks install-check compile

demo: $(VENV)/.group-demo
	$(BIN)/python examples/demo.py

# Every core has a worker already, so the threads of NumPy's BLAS would only spin.
test test-long: export OPENBLAS_NUM_THREADS = 1
test: $(VENV)/.group-test $(VENV)/.extras-$(EXTRAS)
	$(PYTEST) $(addprefix --ignore=,$(NVRTC_TESTS) $(LONG_TESTS)) $(PYTEST_FLAGS)

# The sweeps over data, arrays, arguments and hardware; each barrier deleted in turn; other libraries' compilers,
# clusters and tests.
test-long: $(VENV)/.group-test $(VENV)/.extras-$(EXTRAS)
	$(PYTEST) $(LONG_TESTS) $(PYTEST_FLAGS)

# The same tests, with every library at the lowest version that pyproject.toml declares.
test-oldest:
	mkdir -p $(VENV)
	grep -oE '"[^" ]+>=[0-9.]+"' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' >$(VENV)/oldest.txt
	PIP_CONSTRAINT=$(abspath $(VENV)/oldest.txt) $(MAKE) test test-long VENV=$(VENV)/oldest EXTRAS=$(EXTRAS),jax,torch

# mypy reads the types of every library that the source imports.
lint: $(VENV)/.group-lint $(VENV)/.group-test $(VENV)/.extras-$(EXTRAS) frameworks
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES) </dev/null

# PyTorch and JAX are large, so `make test` leaves them out, and skips their tests until they are here.
frameworks: $(VENV)/.group-frameworks

install-check:
	.ci/install-check $(PYTHON)

# Checks for spills; then every kind of kernel, through CuPy, under each NVRTC. It needs no GPU.
# See tests/gpu/compile_all.py for flags.
compile: $(VENV)/.group-test $(VENV)/.cupy $(NVRTC:%=$(VENV)/.nvrtc-%)
	$(BIN)/python -m pytest -n auto $(NVRTC_TESTS)
	for release in $(NVRTC); do \
	  PYTHONPATH=src:tests $(VENV)/cupy/bin/python tests/gpu/compile_all.py \
	    --nvrtc $(VENV)/nvrtc-$$release $(COMPILE_FLAGS) || exit; \
	done

# Dependency groups need pip 25.1.
$(VENV)/.project: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.group-%: $(VENV)/.project
	$(INSTALL) --group $*
	@touch $@

$(VENV)/.extras-%: $(VENV)/.project
	$(INSTALL) --editable '.[$*]'
	@touch $@

# An environment of its own, so that this CuPy never meets one that a GPU needs.
$(VENV)/.cupy: $(VENV)/.project
	$(PYTHON) -m venv $(VENV)/cupy
	$(BIN)/python -m pip --python $(VENV)/cupy install --quiet --editable . --group compile
	@touch $@

$(VENV)/.nvrtc-%: | $(VENV)/.project
	$(INSTALL) --target $(VENV)/nvrtc-$* 'nvidia-cuda-nvrtc$(if $(filter 12.%,$*),-cu12)==$*.*'
	@touch $@
