# Everything Python goes into $(VENV), and everything compiled into build/ and torch_gk/.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch
JOBS ?= $(shell nproc)
BENCH ?= kernels
EMULATION_ROUNDS ?= 30
FUZZ_SECONDS ?= 300
RANDOM_GRAPHS ?= 20000
RANDOM_WINDOWS ?= 5000

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

BUILD_PACKAGES := ccache g++ libxbyak-dev python3-dev python3-venv
TEST_PACKAGES := chromium fonts-dejavu-core libgmock-dev libgtest-dev
LINT_PACKAGES := clang-format clang-tidy libomp-dev
FUZZ_FLAGS := -O1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
CXX_FILES = $(shell git ls-files '*.cpp' '*.h' '*.cu' '*.cuh')

.PHONY: demo build build-tests test test-torch-2.11 lint fuzz format bench publish-benchmarks clean
.PHONY: test-cuda-emulation opinfo random-graphs random-windows architectures sanitize test-aarch64
.PHONY: fuzz-loader wheel

demo: build
	$(BIN)/python examples/demo.py

build: $(VENV)/.ready
	$(call compile)
	$(call install,bench)

build-tests: $(VENV)/.ready
	.ci/install-packages $(TEST_PACKAGES)
	$(call compile,-DGK_BUILD_TESTS=ON)
	$(call install,dev)

test: build-tests
	ctest --test-dir build --parallel $(JOBS) --output-on-failure
	$(BIN)/python -m pytest -q -n $(JOBS) --durations 10
	$(call on_stand_in,env PYTHON=$(BIN)/python JOBS=$(JOBS) OUT=build LIMIT=3600 .ci/gpu test)

wheel: $(VENV)/.ready
	GK_PIN_TORCH=1 $(BIN)/pip wheel --no-build-isolation --no-deps --wheel-dir dist .

opinfo: build-tests
	$(BIN)/python tests/python/opinfo.py --page docs/coverage.md

random-graphs: build-tests
	GK_RANDOM_GRAPHS=$(RANDOM_GRAPHS) $(BIN)/python -m pytest -q tests/python/test_random_graphs.py
	$(call on_stand_in,env GK_RANDOM_GRAPHS=$(RANDOM_GRAPHS) \
	  $(BIN)/python -m pytest -q tests/python/test_random_graphs.py -k cuda)

random-windows: build-tests
	GK_RANDOM_WINDOWS=$(RANDOM_WINDOWS) $(BIN)/python -m pytest -q -n $(JOBS) tests/python/test_random_windows.py

architectures: build-tests
	GK_PRETRAINED=1 $(BIN)/python -m pytest -q tests/python/test_architectures.py \
	  tests/python/test_decoders.py tests/python/test_image_models.py tests/python/test_docs.py

sanitize: sanitize-address sanitize-thread

# The undefined-behaviour sanitizer shares a build with the address sanitizer.
sanitize-address: SANITIZERS = address,undefined
sanitize-thread: SANITIZERS = thread
sanitize-%: $(VENV)/.ready
	.ci/install-packages $(TEST_PACKAGES)
	$(BIN)/cmake -S . -B build-$* -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DGK_BUILD_RUNTIME=OFF \
	  -DGK_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS='-O1 -fsanitize=$(SANITIZERS) -fno-sanitize-recover=all'
	$(BIN)/cmake --build build-$*
	ctest --test-dir build-$* --parallel $(JOBS) --output-on-failure

test-aarch64:
	.ci/install-packages ccache cmake g++-aarch64-linux-gnu googletest ninja-build qemu-user
	cmake -S . -B build-aarch64 -G Ninja --toolchain cmake/aarch64.cmake -DGK_BUILD_RUNTIME=OFF \
	  -DGK_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1
	cmake --build build-aarch64
	ctest --test-dir build-aarch64 --parallel $(JOBS) --output-on-failure

# A build serves one torch version, so the oldest one gets a copy of the tree.
test-torch-2.11:
	mkdir -p build-torch-2.11
	git ls-files -z --cached --others --exclude-standard | \
	  tar --create --null --files-from - | tar --extract --directory build-torch-2.11
	$(MAKE) -C build-torch-2.11 test VENV=.venv TORCH='torch==2.11.*'

lint: build-tests
	.ci/install-packages $(LINT_PACKAGES)
	$(BIN)/python .ci/check_layers.py
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python .ci/tidy.py build

# Each round draws new sizes and tunings, and runs them under AddressSanitizer in three thread orders.
test-cuda-emulation: build-tests
	build/cuda_test --gtest_brief=1
	build/cuda_test --gtest_brief=1 --gtest_filter='RandomSizes.*' --gtest_shuffle \
	  --gtest_repeat=$(EMULATION_ROUNDS)

fuzz-loader: build-tests
	$(BIN)/python tests/python/forgeries.py --seconds $(FUZZ_SECONDS)

# New inputs collect in build-fuzz, as does any that breaks a parser.
fuzz: $(VENV)/.ready
	.ci/install-packages clang libclang-rt-dev
	$(BIN)/cmake -S . -B build-fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DGK_BUILD_RUNTIME=OFF \
	  -DGK_BUILD_FUZZERS=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS='$(FUZZ_FLAGS)'
	$(BIN)/cmake --build build-fuzz --target fuzz_graph fuzz_transcription fuzz_flags fuzz_manifest
	cd build-fuzz && for parser in graph transcription flags manifest; do mkdir -p $$parser && \
	  ./fuzz_$$parser -max_total_time=$(FUZZ_SECONDS) -timeout=5 -dict=../tests/cpp/fuzz/tokens.dict \
	    $$parser ../tests/cpp/fuzz/corpus/$$parser || exit; done

format:
	$(BIN)/ruff format
	@clang-format -i $(CXX_FILES)

bench: build
	$(BIN)/python -m benchmarks $(BENCH)

publish-benchmarks: build-tests
	$(call install,rivals)
	$(BIN)/python -m benchmarks.rivals --publish
	$(BIN)/python -m benchmarks.generation --publish
	$(BIN)/python -m benchmarks.publish
	$(BIN)/python -m benchmarks.products --publish
	$(BIN)/python -m benchmarks.windows --publish
	$(BIN)/python -m benchmarks.ops --publish
	$(BIN)/python -m benchmarks.startup --publish
	$(BIN)/python -m benchmarks kernels models dynamic fields vision flex --publish

clean:
	git clean -dfX -- build 'build-*' torch_gk

$(VENV)/.ready:
	.ci/install-packages $(BUILD_PACKAGES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install '$(TORCH)' 'setuptools>=77' wheel cmake ninja pybind11 numpy
	touch $@

# CMake runs first because pip would hide its progress.
define compile
	$(BIN)/cmake -S . -B build -G Ninja -DPython_EXECUTABLE=$(BIN)/python $(1) $(CMAKE_ARGS)
	$(BIN)/cmake --build build
endef

define on_stand_in
	if [ -x build/stand-in ]; then build/stand-in $(1); \
	else echo "Skipping the GPU tests: their stand-in needs a CUDA 13 build of torch."; fi
endef

define install
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[$(1)]' '$(TORCH)'
endef
