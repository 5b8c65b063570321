"""The Caffe2 side of lookups.py. For each line of input, prints the seconds of one lookup."""

from __future__ import annotations

import sys
import time
from pathlib import Path

import numpy as np
from caffe2.python import core, workspace


def main(folder: Path) -> None:
    table, batches = np.load(folder / "table.npy"), np.load(folder / "ids.npy")
    _, bags, bag_size = batches.shape
    kind = "SparseLengthsSum" if table.dtype == np.float32 else "SparseLengthsSumFused8BitRowwise"
    workspace.FeedBlob("table", table)
    workspace.FeedBlob("lengths", np.full(bags, bag_size, np.int32))
    # A net for each batch, so that each lookup is a call from Python, as the others' are.
    nets = [f"lookup{i}" for i in range(len(batches))]
    for name, ids in zip(nets, batches):
        workspace.FeedBlob(name, ids.ravel())
        net = core.Net(name)
        getattr(net, kind)(["table", name, "lengths"], "pooled")
        workspace.CreateNet(net)
    for _ in sys.stdin:
        start = time.perf_counter()
        for name in nets:
            workspace.C.run_net(name, 1, False)
        seconds = (time.perf_counter() - start) / len(batches)
        np.save(folder / "pooled.npy", workspace.FetchBlob("pooled"))
        print(seconds, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
