# Stock Caffe2, which the end-to-end tests and the demo run against.
name: kerf-caffe2
channels:
  - conda-forge
dependencies:
  - pytorch=1.8.0=cpu_py38*
  - python=3.8
  - numpy<1.24
  - future
  - six
  - protobuf
  - pytest
