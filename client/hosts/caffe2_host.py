"""kerf-caffe2-host.py JOB.json: runs a net in Caffe2 for `kerf`. See cli/verify/host.h."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace


def read_net(path: str) -> Any:
    return caffe2_pb2.NetDef.FromString(Path(path).read_bytes())


def feed(tensors: list[dict[str, Any]]) -> None:
    for tensor in tensors:
        array = np.fromfile(tensor["file"], tensor["dtype"]).reshape(tensor["dims"])
        workspace.FeedBlob(tensor["name"], array)


def fetch(name: str, file: str) -> dict[str, Any]:
    blob = workspace.C.fetch_blob(name)
    array = np.asarray(blob[0] if isinstance(blob, tuple) else blob)  # An Int8 tensor is a tuple.
    Path(file).write_bytes(
        repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    )
    return {"name": name, "dtype": array.dtype.name, "dims": array.shape, "file": file}


def time_runs(load: dict[str, Any], runs: list[dict[str, Any]], net: Any) -> None:
    net.name = "timed"
    workspace.C.create_net(net.SerializeToString(), True)
    seconds = 0.0
    for i in range(load["requests"]):
        feed(runs[i % len(runs)]["inputs"])
        start = time.perf_counter()
        workspace.C.run_net(net.name, 1, False)
        seconds += time.perf_counter() - start
    Path(load["file"]).write_text(json.dumps(seconds))


def work(job: dict[str, Any]) -> None:
    Path(job["runtime"]).write_text("Caffe2")
    init_net, net = read_net(job["init_net"]), read_net(job["net"])
    # Random fills must give both nets the same weights.
    for position, op in enumerate(init_net.op):
        op.device_option.random_seed = position + 1
    workspace.C.run_net_once(init_net.SerializeToString())
    feed(job["weights"])
    for name in net.external_input:
        workspace.CreateBlob(name)
    for run in job["runs"]:
        feed(run["inputs"])
        if not workspace.C.run_net_once(net.SerializeToString()):
            raise RuntimeError("an op failed")
        names = job["output_names"]
        outputs = [fetch(name, f"{run['outputs']}-{i}") for i, name in enumerate(names)]
        Path(run["outputs"]).write_text(json.dumps(outputs))
    if "load" in job:
        time_runs(job["load"], job["runs"], net)


if __name__ == "__main__":
    try:
        work(json.loads(Path(sys.argv[1]).read_bytes()))
    except RuntimeError as error:
        sys.exit(" ".join(str(error).split("frame #")[0].split())[:500])  # One line, no stack.
