# Stock clients, a browser's driver and the programs that the tests under tests/tools call.
name: kerf-tools
channels:
  - conda-forge
dependencies:
  - git
  - graphviz
  - python=3.12
  - pip
  - pip:
      - onnx
      - onnxruntime
      - opentelemetry-proto
      - playwright
      - pytest
      - tritonclient[grpc,http]
