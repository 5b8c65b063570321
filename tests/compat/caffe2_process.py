"""For each NAME, runs NAME.pb in stock Caffe2 on the arrays of NAME.npz, and prints the answers.

If there is a NAME-init.pb, the host gets its weights from that alone.
"""

import json
import sys
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace


def read_net(path):
    return caffe2_pb2.NetDef.FromString(Path(path).read_bytes())


def answer(name):
    space, arrays = workspace.C.Workspace(), np.load(f"{name}.npz")
    has_init_net = Path(f"{name}-init.pb").exists()
    if has_init_net:
        space.run(read_net(f"{name}-init.pb"))
    for blob in ["x"] if has_init_net else ["x", "w", "b"]:
        space.create_blob(blob).feed(arrays[blob])
    space.create_net(read_net(f"{name}.pb")).run()
    return space.blobs["y"].fetch().tolist()


print(json.dumps([answer(name) for name in sys.argv[1:]]))
