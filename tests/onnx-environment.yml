# ONNX's checker and stock ONNX Runtime, which judge what `kerf convert` writes.
name: kerf-onnx
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnx
  - onnxruntime=*=*cpu
