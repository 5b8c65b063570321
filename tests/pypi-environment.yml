# What `pip install` gives today, with its own copies of protobuf and gRPC.
name: kerf-pypi
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - grpcio
      - onnxruntime
