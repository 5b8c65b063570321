# The newest ONNX Runtime with a GPU provider, and a software Vulkan for that to run on.
name: kerf-providers
channels:
  - conda-forge
dependencies:
  - libvulkan-loader
  - mesa-lavapipe
  - python=3.12
  - pip
  - pip:
      - onnxruntime
      - onnxruntime-ep-webgpu
