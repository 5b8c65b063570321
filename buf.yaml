version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # These mirror other projects' wire formats, whose names we cannot choose.
  ignore:
    - proto/grpc
    - proto/inference
    - proto/kerf/caffe2
