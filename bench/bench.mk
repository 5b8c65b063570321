# Each benchmark prints its rows of docs/performance.md. To run one: make bench-calls
CAFFE2_BENCHES = bench-transforms bench-caffe2_runs bench-caffe2_rankers bench-release_transforms
ONNX_BENCHES = bench-link bench-startup bench-memory bench-calls bench-by_name bench-batching bench-upload bench-upgrade bench-release_runs bench-flood \
  bench-small_models bench-variants
PYTORCH_BENCHES = bench-lookups bench-rankers
BENCHES = $(CAFFE2_BENCHES) $(ONNX_BENCHES) $(PYTORCH_BENCHES) bench-tune
.PHONY: bench $(BENCHES) bench-memory_cap

bench: build
	@$(MAKE) --jobs 1 --no-print-directory $(BENCHES)

$(CAFFE2_BENCHES): bench-%: build $(CAFFE2)/.installed
	@PYTHONPATH=tests:tests/e2e $(CAFFE2)/bin/python bench/$*.py

# `make bench` leaves out the last, which needs a control group.
$(ONNX_BENCHES) bench-memory_cap: bench-%: build $(ONNX)/.installed
	@PYTHONPATH=tests:tests/ort:tests/link $(ONNX)/bin/python bench/$*.py

$(PYTORCH_BENCHES): bench-%: build $(PYTORCH)/.installed $(CAFFE2)/.installed
	@KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python PYTHONPATH=tests:tests/ort:examples $(PYTORCH)/bin/python bench/$*.py

ENGINES := $(call environment,engines,bench/tune-environment.yml)
$(ENGINES)/.installed: FILE = bench/tune-environment.yml
bench-tune: build $(ENGINES)/.installed $(CAFFE2)/.installed
	@KERF_CAFFE2_PYTHON=$(CAFFE2)/bin/python PYTHONPATH=tests:tests/ort:tests/e2e $(ENGINES)/bin/python bench/tune.py

bench-link: export KERF_LIBRARIES_PYTHON = $(LIBRARIES)/bin/python
bench-link: $(LIBRARIES)/.installed

# The last release, built from this repository's history.
RELEASE = 34a0dbf
export KERF_RELEASE_BUILD ?= $(CACHE)/release-$(RELEASE)/build
bench-release_transforms bench-release_runs bench-flood: $(KERF_RELEASE_BUILD)/bin/kerfd
$(CACHE)/release-$(RELEASE)/build/bin/kerfd:
	mkdir -p $(CACHE)/release-$(RELEASE)
	git archive $(RELEASE) | tar --extract --directory $(CACHE)/release-$(RELEASE)
	$(MAKE) --directory $(CACHE)/release-$(RELEASE) BUILD=build product
