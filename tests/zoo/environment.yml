# The exporters and quantizers that `make zoo` makes its models with, and the bundled ONNX Runtime's
# release to judge them by.
name: kerf-zoo
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnx=1.21
  - onnxruntime=1.24=*cpu
  - grpcio
  - onnxscript
  - pytest
  - pytorch=*=cpu*
  - scikit-learn
  - skl2onnx
  - torchvision=*=cpu*
  - transformers
