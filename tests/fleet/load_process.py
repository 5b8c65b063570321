"""A worker that runs its models in turn without a pause, until its input ends.

For each line of input, it waits for three more rounds and then prints its counts.
"""

import json
import sys
import threading
from pathlib import Path

import numpy as np

runtime, library, *folders = sys.argv[1:]


def open_onnx(folder, _):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(str(folder / "thin.onnx"), options)
    return lambda x: session.run(None, {"x": x})[0]


def open_caffe2(folder, case):
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace

    space = workspace.C.Workspace()
    for name in ("x", "w", "b"):
        space.create_blob(name).feed(case[name])
    net = space.create_net(caffe2_pb2.NetDef.FromString((folder / "thin.pb").read_bytes()))

    def run(x):
        space.blobs["x"].feed(x)
        net.run()
        return space.blobs["y"].fetch()

    return run


cases = [dict(np.load(Path(folder) / "case.npz")) for folder in folders]
opener = {"ort": open_onnx, "caffe2": open_caffe2}[runtime]
models = [opener(Path(folder), case) for folder, case in zip(folders, cases)]
counts = {"rounds": 0, "runs": 0, "wrong": 0, "errors": []}
progress = threading.Condition()


def work():
    while True:
        for run, case in zip(models, cases):
            rows = 1 + counts["runs"] % len(case["x"])
            try:
                y, expected = run(case["x"][:rows]), case["y"][:rows]
                counts["wrong"] += y.shape != expected.shape or not np.allclose(
                    y, expected, 0, 1e-4
                )
            except Exception as error:
                counts["errors"] = [*counts["errors"][:9], str(error)]
            counts["runs"] += 1
        with progress:
            counts["rounds"] += 1
            progress.notify()


threading.Thread(target=work, daemon=True).start()
for _ in sys.stdin:
    with progress:
        goal = counts["rounds"] + 4
        while counts["rounds"] < goal:
            progress.wait()
    print(json.dumps(counts), flush=True)
