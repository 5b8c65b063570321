# Libraries that open their ONNX Runtime sessions themselves.
name: kerf-libraries
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - fastembed
      - onnxruntime-genai
      - piper-tts
