version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  # These mirror other projects' wire formats, whose names we cannot choose.
  ignore:
    - proto/grpc
    - proto/inference
    - proto/kerf/caffe2
  # Nobody generates a client from these.
  ignore_only:
    COMMENTS:
      - proto/kerf/config
      - proto/kerf/payload
      - proto/kerf/store
      - proto/kerf/worker
breaking:
  use:
    - FILE
  # Both of its ends are always of one build.
  ignore:
    - proto/kerf/worker
