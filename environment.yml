# Builds, lints and tests kerf. `make` installs it outside the checkout.
name: kerf
channels:
  - conda-forge
dependencies:
  # Service
  - libgrpc=1.82  # The newest that libopentelemetry-cpp is built for.
  - libprotobuf=7.35
  - libabseil=20260526
  - libonnx=1.22
  - onnxruntime-cpp=1.24.2=*cpu
  - prometheus-cpp=1.3
  - openssl=3
  - cli11=2
  - libmicrohttpd=1
  - nlohmann_json=3
  - aws-sdk-cpp=1.11
  - libhwy=1.4
  - libzip=1
  - libopentelemetry-cpp=1.27
  - simdjson=4
  - gnutls=3
  - zlib=1
  # The runtime client
  - libnghttp2-static=1
  - libopenssl-static=3
  # Toolchain
  - cxx-compiler
  - gxx=15
  - cmake>=3.29
  - ninja
  - ccache
  - mold
  - patchelf
  # Tests and lint
  - gtest=1.18
  - clang-tools=22
  - clangxx=22
  - compiler-rt=22
  - buf
  - grpcurl
  - python=3.12
  - numpy
  - ruff
  - mypy
  - pip
  - pip:
      # conda-forge's has no headers. pyproject.toml names the same release.
      - openvino==2026.5.1
