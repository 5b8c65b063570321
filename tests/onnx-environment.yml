# ONNX with its conformance suite, and the oldest ONNX Runtime that kerf supports. The tests under
# tests/onnx run here.
name: kerf-onnx
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnx=1.21
  - onnxruntime=1.24=*cpu
  - grpcio
  - huggingface_hub
  - matplotlib-base  # For a benchmark's plot.
  - pytest
