# Both engines as their users have them, and what makes real samples.
name: kerf-bench-tune
channels:
  - conda-forge
dependencies:
  - python=3.12
  - onnx=1.21
  - onnxruntime=1.24=*cpu
  - huggingface_hub
  - pip
  - pip:
      - openvino==2026.5.1
      - safetensors
      - scikit-image
      - tokenizers==0.22.*
