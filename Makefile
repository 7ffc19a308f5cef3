# Everything is installed into $(VENV). Tests and benchmarks use the development build, whose
# extension is linked into python/tegula.
VENV ?= .venv
PYTHON ?= python3
JOBS ?= $(shell nproc)
BUILD := build/dev
BIN := $(abspath $(VENV))/bin
DEV := PATH="$(BIN):$$PATH" PYTHONPATH="$(CURDIR)/python"
# Kernels that tests compile stay out of the user's own cache. Idle threads sleep, since spinning
# would take the cores from the other test processes.
TEST := $(DEV) OMP_WAIT_POLICY=passive TEGULA_CACHE_DIR="$(CURDIR)/build/kernel-cache"

CXX_FILES = $(shell find include src python/bindings tests examples -name '*.h' -o -name '*.cpp' -o -name '*.c')
SHIM := python/tegula/torch/device/shim
FORMATTED_FILES = $(CXX_FILES) $(shell find $(SHIM) -type f)
PACKAGE_FILES = CMakeLists.txt pyproject.toml $(shell find cmake include src python -type f ! -name '*.so' ! -name '*.pyc')

.PHONY: demo build test test-package conformance replay fuzz fuzz-backend sanitize bench test-gpu sanitize-gpu bench-gpu lint format stubs clean

demo: $(VENV)/.installed
	"$(BIN)/python" examples/01_add_rms_quant.py

build: $(BUILD)/build.ninja $(VENV)/.development
	$(DEV) cmake --build $(BUILD) --parallel $(JOBS)

test: build
	$(TEST) ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	$(TEST) pytest --quiet --numprocesses $(JOBS)
	$(TEST) pytest --quiet --numprocesses $(JOBS) tests/python/device

# Builds an sdist, builds a wheel from that, and runs the first example on it outside the checkout.
test-package: $(VENV)/.development
	PATH="$(BIN):$$PATH" tools/test_package.sh

# All of PyTorch's OpInfo on the device. It takes about half an hour on two cores; if it is stopped, the next run goes on.
conformance: build
	cd tests/python && $(TEST) python -m device.conformance --workers $(JOBS) \
	  --journal "$(CURDIR)/build/conformance.jsonl" --page "$(CURDIR)/docs/device-support.md" \
	  --again $(if $(SAMPLES),--samples $(SAMPLES))
	rm build/conformance.jsonl

FIRST ?= 1000
COUNT ?= 5000
fuzz: build
	TEGULA_FUZZ_EXPRESSIONS=1000000 $(BUILD)/tests/cpp/core_test --gtest_filter='Expr.Simplifying*'
	cd tests/python && $(TEST) python -m fuzz $(FIRST) $(COUNT) $(OPTIONS)

replay: COUNT = 200
replay: build
	cd tests/python && $(TEST) python -m replay $(COUNT) > ../../build/replay.txt

fuzz-backend: COUNT = 2000
fuzz-backend: build
	cd tests/python && $(TEST) python -m backend.fuzz $(FIRST) $(COUNT) $(OPTIONS)

sanitize: $(VENV)/.development
	PATH="$(BIN):$$PATH" tools/sanitize.sh address $(JOBS)
	PATH="$(BIN):$$PATH" tools/sanitize.sh thread $(JOBS)

bench: build
	@$(DEV) python benchmarks/cpu.py $(ONLY)

# On a machine with a GPU. These install nothing, so they work offline: they use $(PYTHON) with the
# packages that it has.
GPU := PYTHONPATH="$(CURDIR)/build/gpu/site:$$PYTHONPATH" TEGULA_TEST_GPU=1
GPU_TEST := $(PYTHON) -m pytest --quiet --numprocesses $(JOBS) --dist worksteal
SCHEDULES := tests/python/test_cuda_schedules.py tests/python/test_cuda_tiles.py \
  -k "one_kernel or summation or backward or transpose or test_cuda_tiles"

test-gpu: build/gpu/.installed
	$(GPU) OMP_WAIT_POLICY=passive $(GPU_TEST) -m cuda
	$(GPU) OMP_WAIT_POLICY=passive $(GPU_TEST) tests/python/device

sanitize-gpu: build/gpu/.installed
	for tool in memcheck racecheck; do \
	  $(GPU) compute-sanitizer --tool $$tool --target-processes all --error-exitcode 1 \
	    $(GPU_TEST) $(SCHEDULES) || exit; \
	done

bench-gpu: build/gpu/.installed
	@$(GPU) $(PYTHON) benchmarks/gpu.py $(ONLY)

lint: $(BUILD)/build.ninja $(VENV)/.development
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	"$(BIN)/mypy"
	@"$(BIN)/clang-format" --dry-run --Werror $(FORMATTED_FILES)
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | \
	  xargs -P $(JOBS) -n 1 "$(BIN)/clang-tidy" --quiet -p $(BUILD)
	@PATH="$(BIN):$$PATH" tools/tidy_shim.sh $(JOBS)

format: $(VENV)/.development
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .
	@"$(BIN)/clang-format" -i $(FORMATTED_FILES)

# Rewrites what is generated from the op table.
stubs: build
	$(DEV) python tools/describe_ops.py

clean:
	rm -rf build dist python/tegula/*.so python/*.dist-info

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv "$(VENV)"

$(VENV)/.installed: $(PACKAGE_FILES) | $(VENV)/pyvenv.cfg
	@echo "Building Tegula; this takes a few minutes the first time."
	"$(BIN)/pip" install --quiet .
	@touch "$@"

build/gpu/.installed: $(PACKAGE_FILES)
	$(PYTHON) -m pip install --quiet --no-index --no-build-isolation --no-deps --upgrade \
	  --config-settings build-dir=build/gpu/cmake --target build/gpu/site .
	@touch "$@"

$(VENV)/.development: requirements-dev.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/pip" install --quiet --requirement $<
	@touch "$@"

$(BUILD)/build.ninja: | $(VENV)/.development
	$(DEV) cmake -S . -B $(BUILD) -G Ninja -DPython_EXECUTABLE="$(BIN)/python" \
	  -DTEGULA_BUILD_PYTHON=ON -DTEGULA_BUILD_TESTS=ON -DTEGULA_WARNINGS_AS_ERRORS=$(if $(CI),ON,OFF) \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
