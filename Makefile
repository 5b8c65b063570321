# Each target installs what it needs. Environments and the compiler cache stay outside the checkout.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/kerf
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
BUILD ?= build
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
VERSION := $(shell grep -Po 'kerf VERSION \K[0-9.]+' CMakeLists.txt)

# An environment is named after its file's contents, so checkouts at different commits coexist.
environment = $(CACHE)/$(1)-$(shell sha256sum $(2) | cut -c1-12)
DEV := $(call environment,dev,environment.yml)
CAFFE2 := $(call environment,caffe2,tests/caffe2-environment.yml)
ONNX := $(call environment,onnx,tests/onnx-environment.yml)
TOOLS := $(call environment,tools,tests/tools-environment.yml)
PYPI := $(call environment,pypi,tests/pypi-environment.yml)
LIBRARIES := $(call environment,libraries,tests/libraries-environment.yml)
PROVIDERS := $(call environment,providers,tests/providers-environment.yml)
PYTORCH := $(call environment,pytorch,tests/pytorch-environment.yml)
ZOO := $(call environment,zoo,tests/zoo/environment.yml)
FROM_APT := $(call environment,apt,tests/unpack_debian_packages)

export PATH := $(DEV)/bin:$(PATH)
export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
# Or the sanitizers' builds, which have debugging information, would miss in each new checkout.
export CCACHE_NOHASHDIR := 1
export PYTHONDONTWRITEBYTECODE := 1
export KERF_BUILD := $(abspath $(BUILD))

CONFIGURE = env -u CFLAGS -u CXXFLAGS -u LDFLAGS $(DEV)/bin/cmake --fresh -S . -G Ninja \
  -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH=$(DEV) -DCMAKE_LINKER_TYPE=MOLD \
  -DCMAKE_CXX_COMPILER_LAUNCHER=$(DEV)/bin/ccache
SOURCE_FOLDERS = $(wildcard artifact backends base bench client core examples kernels server tests)
SOURCES = $(shell find $(SOURCE_FOLDERS) -name '*.h' -o -name '*.c' -o -name '*.cc')

.PHONY: build product install package wheel demo demo-onnx demo-ranker test test-unit test-e2e test-ort test-link \
  test-lookups test-tune test-tools test-compat from-apt sanitize sanitize-client sanitize-memory sanitize-threads fuzz zoo lint docs baseline record-release \
  format clean configure

build: configure
	cmake --build $(BUILD) --parallel $(JOBS)

product: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target kerf_product

# COMPONENT=runtime leaves out the headers and the static libraries. Shells pass PREFIX=~/x as it is.
install: product
	cmake --install $(BUILD) --prefix "$(PREFIX:~/%=$(HOME)/%)" $(COMPONENT:%=--component %)

PACKAGE = kerf-$(VERSION)-linux-x86_64
package: product
	rm -rf $(BUILD)/package
	cmake --install $(BUILD) --prefix $(KERF_BUILD)/package/$(PACKAGE)
	mkdir -p $(BUILD)/dist
	rm -f $(BUILD)/dist/*.tar.gz
	tar --create --gzip --sort=name --owner=0 --group=0 --file $(BUILD)/dist/$(PACKAGE).tar.gz \
	  --directory $(BUILD)/package $(PACKAGE)

wheel: product
	rm -f $(BUILD)/dist/*.whl
	python -m pip wheel --quiet --no-deps --wheel-dir $(BUILD)/dist .

demo: build $(CAFFE2)/.installed
	$(CAFFE2)/bin/python examples/demo.py

demo-onnx: build $(ONNX)/.installed
	$(ONNX)/bin/python examples/minilm_workers.py

demo-ranker: build $(PYTORCH)/.installed
	$(PYTORCH)/bin/python examples/pytorch_ranker.py

# A suite uses about one core and often waits, so one more runs than there are cores. The longest come first.
SUITES_AT_ONCE ?= $(shell expr $(JOBS) + 1)
test: test-unit
	$(MAKE) --jobs $(SUITES_AT_ONCE) --keep-going --output-sync=target \
	  test-ort test-e2e test-tune test-link test-tools test-lookups test-fleet test-compat

test-unit: build
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error --progress

test-e2e: build $(CAFFE2)/.installed $(ONNX)/.installed
	KERF_ONNX_PYTHON=$(ONNX)/bin/python $(CAFFE2)/bin/python -m pytest $(PYTEST_ARGS)

test-ort: build $(ONNX)/.installed $(PYPI)/.installed from-apt
	KERF_DUMMY_BACKEND=$(FROM_APT)/libonnxifi/usr/lib/x86_64-linux-gnu/libonnxifi_dummy.so \
	  KERF_PYPI_PYTHON=$(PYPI)/bin/python $(ONNX)/bin/python -m pytest tests/ort $(PYTEST_ARGS)

test-link: build $(ONNX)/.installed $(PYPI)/.installed $(LIBRARIES)/.installed from-apt
	PATH=$$PATH:$(FROM_APT)/bin KERF_PYPI_PYTHON=$(PYPI)/bin/python KERF_LIBRARIES_PYTHON=$(LIBRARIES)/bin/python \
	  $(ONNX)/bin/python -m pytest tests/link $(PYTEST_ARGS)

test-lookups: build $(PYTORCH)/.installed $(PYPI)/.installed
	KERF_PYPI_PYTHON=$(PYPI)/bin/python $(PYTORCH)/bin/python -m pytest tests/lookups $(PYTEST_ARGS)

test-tune: build $(ONNX)/.installed $(PROVIDERS)/.installed
	KERF_PROVIDERS=$(PROVIDERS) $(ONNX)/bin/python -m pytest tests/tune $(PYTEST_ARGS)

test-tools: build $(CAFFE2)/.installed $(TOOLS)/.installed from-apt
	$(MAKE) --jobs 1 package wheel
	PATH=$(DEV)/bin:$(TOOLS)/bin:$(FROM_APT)/bin:$$PATH KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python KERF_DEV=$(DEV) \
	  $(TOOLS)/bin/python -m pytest tests/tools $(PYTEST_ARGS)

test-compat: build $(CAFFE2)/.installed $(ONNX)/.installed
	KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python KERF_DEV=$(DEV) $(ONNX)/bin/python -m pytest tests/compat $(PYTEST_ARGS)

sanitize: sanitize-threads sanitize-memory

sanitize-threads: export TSAN_OPTIONS = suppressions=$(CURDIR)/tests/races.supp
sanitize-threads: $(BUILD)/threads/.$(notdir $(DEV))
	cmake --build $(<D) --parallel $(JOBS) --target kerf_state_tests
	$(<D)/tests/kerf_state_tests --gtest_brief=1 --gtest_repeat=5

# The prebuilt libraries do not mark their containers' spare room.
sanitize-client sanitize-memory fuzz: export ASAN_OPTIONS = detect_container_overflow=0
sanitize-client sanitize-memory fuzz: export LSAN_OPTIONS = suppressions=$(CURDIR)/tests/leaks.supp
sanitize-memory: $(BUILD)/memory/.$(notdir $(DEV))
	cmake --build $(<D) --parallel $(JOBS) --target kerf_client_tests kerf_state_tests kerf_tests
	ctest --test-dir $(<D) --parallel $(JOBS) --output-on-failure --no-tests=error --progress

sanitize-client: $(BUILD)/memory/.$(notdir $(DEV))
	cmake --build $(<D) --parallel $(JOBS) --target kerf_client_tests
	$(<D)/tests/kerf_client_tests --gtest_brief=1

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= caffe2_import onnx_import payload run_request text_form transport_peer
fuzz: $(BUILD)/memory/.$(notdir $(DEV)) build $(CAFFE2)/.installed $(ONNX)/.installed
	cmake --build $(<D) --parallel $(JOBS) --target kerf_fuzzers
	PYTHONPATH=tests:tests/e2e $(CAFFE2)/bin/python tests/fuzz/seed_caffe2.py $(BUILD)/fuzz
	PYTHONPATH=tests:tests/ort $(ONNX)/bin/python tests/fuzz/seed_onnx.py $(BUILD)/fuzz
	PYTHONPATH=tests:tests/ort $(ONNX)/bin/python tests/fuzz/seed_runs.py $(BUILD)/fuzz
	mkdir -p $(FUZZ_TARGETS:%=$(BUILD)/fuzz/%)
	echo $(FUZZ_TARGETS) | tr ' ' '\n' | KERF_FUZZ_STORE=$(BUILD)/fuzz/kerfd/store xargs -P $(JOBS) -I{} \
	  $(<D)/tests/fuzz_{} -max_total_time=$(FUZZ_SECONDS) -max_len=4096 -timeout=20 -verbosity=0 \
	  -print_final_stats=1 -artifact_prefix=$(BUILD)/fuzz/{}- $(BUILD)/fuzz/{}

zoo: build $(ZOO)/.installed
	$(ZOO)/bin/python -m pytest tests/zoo $(PYTEST_ARGS)

TIDY ?= $(SOURCE_FOLDERS)
lint: configure
	clang-format --dry-run --Werror $(SOURCES)
	buf lint
	buf breaking --against proto/baseline.binpb
	buf format --diff --exit-code
	ruff check
	ruff format --check
	mypy
	cmake --build $(BUILD) --target kerf_generated
	python lint/clang_tidy.py --build $(BUILD) --cache $(CACHE)/clang-tidy --jobs $(JOBS) $(TIDY)

docs: build
	KERF_WRITE_DOCS=1 $(BUILD)/tests/kerf_tests --gtest_filter='OpsDocTest.*'

# What `make lint` holds the protos to. Run it for each release.
baseline: $(DEV)/.installed
	buf build --exclude-source-info --output proto/baseline.binpb

# What `make test-compat` holds later builds to. Run it for each release.
record-release: build $(CAFFE2)/.installed $(ONNX)/.installed
	PYTHONPATH=tests:tests/ort KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python $(ONNX)/bin/python tests/compat/record_release.py .

format: $(DEV)/.installed
	clang-format -i $(SOURCES)
	buf format --write
	ruff format

clean:
	rm -rf $(BUILD)

# CMake's cache holds paths into the environment, so a new environment gets a fresh one.
configure: $(BUILD)/.$(notdir $(DEV))
$(BUILD)/.$(notdir $(DEV)): $(DEV)/.installed
	rm -f $(BUILD)/.dev-*
	$(CONFIGURE) -B $(BUILD) -DCMAKE_CXX_FLAGS_RELEASE=-O2 \
	  -DCMAKE_C_COMPILER=$(DEV)/bin/gcc -DCMAKE_CXX_COMPILER=$(DEV)/bin/g++
	touch $@

$(BUILD)/threads/.$(notdir $(DEV)): SANITIZERS = thread
$(BUILD)/memory/.$(notdir $(DEV)): SANITIZERS = address,undefined,fuzzer-no-link
$(BUILD)/threads/.$(notdir $(DEV)) $(BUILD)/memory/.$(notdir $(DEV)): $(DEV)/.installed
	$(CONFIGURE) -B $(@D) -DCMAKE_CXX_FLAGS_RELEASE='-O1 -gline-tables-only' \
	  -DCMAKE_C_COMPILER=$(DEV)/bin/clang -DCMAKE_CXX_COMPILER=$(DEV)/bin/clang++ \
	  -DKERF_SANITIZE=$(SANITIZERS)
	touch $@

$(DEV)/.installed: FILE = environment.yml
$(CAFFE2)/.installed: FILE = tests/caffe2-environment.yml
$(ONNX)/.installed: FILE = tests/onnx-environment.yml
$(TOOLS)/.installed: FILE = tests/tools-environment.yml
$(PYPI)/.installed: FILE = tests/pypi-environment.yml
$(LIBRARIES)/.installed: FILE = tests/libraries-environment.yml
$(PROVIDERS)/.installed: FILE = tests/providers-environment.yml
$(PYTORCH)/.installed: FILE = tests/pytorch-environment.yml
$(ZOO)/.installed: FILE = tests/zoo/environment.yml
$(CACHE)/%/.installed:
	@test -n "$(CONDA)" || { echo "kerf needs micromamba, mamba or conda on the PATH" >&2; exit 1; }
	rm -rf $(@D)
	$(CONDA) env create --yes --quiet --prefix $(@D) --file $(FILE)
	touch $@

# It fetches only what is not there yet.
from-apt:
	@tests/unpack_debian_packages $(FROM_APT)

include bench/bench.mk
include deploy/deploy.mk
