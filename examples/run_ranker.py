"""A Caffe2 worker: runs the ranker and its transformed net, and compares their scores.

    LD_LIBRARY_PATH=build/lib/kerf/remote python run_ranker.py TRANSFORMED.pb

Nothing here knows of kerf. Caffe2 finds libonnxifi.so on the library path.
"""

import json
import logging
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parent / "ranker"
TOLERANCE = 1e-4


def main(transformed_path: Path) -> int:
    logging.disable(logging.WARNING)  # Importing Caffe2 warns that it has no GPU.
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace
    from google.protobuf import text_format

    spec = json.loads((EXAMPLE / "spec.json").read_text())
    source = text_format.Parse((EXAMPLE / "predict_net.pbtxt").read_text(), caffe2_pb2.NetDef())
    transformed = caffe2_pb2.NetDef.FromString(transformed_path.read_bytes())

    rng = np.random.default_rng(0)
    for name, weight in spec["weights"].items():
        scale = weight["dims"][-1] ** -0.5
        workspace.FeedBlob(name, rng.normal(0, scale, weight["dims"]).astype(np.float32))

    for batch in (1, 13, spec["max_batch_size"]):
        counts = rng.integers(0, 11, batch, dtype=np.int32)
        workspace.FeedBlob("user", rng.standard_normal((batch, 64), np.float32))
        workspace.FeedBlob("item_counts", counts)
        workspace.FeedBlob("item_ids", rng.integers(0, 1000, counts.sum()))
        scores = []
        for net in (transformed, source):
            workspace.RunNetOnce(net)
            scores.append(workspace.FetchBlob("score"))
        error = np.abs(scores[0] - scores[1]).max()
        print(f"batch {batch:2}: scores {scores[0].shape}, at most {error:.1e} from Caffe2's own")
        if scores[0].shape != scores[1].shape or not error <= TOLERANCE:
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
