# Stock clients and a browser's driver, for the tests under tests/tools.
name: kerf-tools
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - onnx
      - onnxruntime
      - playwright
      - pytest
      - tritonclient[grpc]
