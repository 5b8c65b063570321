# PyTorch with both of its exporters, and the bundled ONNX Runtime's release to judge their models by.
name: kerf-pytorch
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnx=1.21
  - onnxruntime=1.24=*cpu
  - grpcio
  - pytest
  - pytorch=*=cpu*
  - pip
  - pip:
      # conda-forge's cannot export an EmbeddingBag without padding_idx.
      - onnxscript>=0.7
