# Each benchmark prints its rows of docs/performance.md. To run one: make bench-calls
CAFFE2_BENCHES = bench-transforms bench-caffe2_runs
ONNX_BENCHES = bench-startup bench-memory bench-calls bench-upload
.PHONY: bench $(CAFFE2_BENCHES) $(ONNX_BENCHES)

bench: build
	@$(MAKE) --jobs 1 --no-print-directory $(CAFFE2_BENCHES) $(ONNX_BENCHES)

$(CAFFE2_BENCHES): bench-%: build $(CAFFE2)/.installed
	@PYTHONPATH=tests:tests/e2e $(CAFFE2)/bin/python bench/$*.py

$(ONNX_BENCHES): bench-%: build $(ONNX)/.installed
	@PYTHONPATH=tests:tests/ort $(ONNX)/bin/python bench/$*.py
