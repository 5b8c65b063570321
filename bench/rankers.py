"""DLRMs that PyTorch has exported: plain ONNX Runtime against kerf's kernel."""

from __future__ import annotations

import os
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from measure import THREADS, alternate, fresh_kerfd, heading, row, speedup
from ort_worker import Worker

import dlrm
import onnx_models
from harness import kerf

BATCH = 128
BAGS = dlrm.Shape(tables=26, rows=160_000, width=64, bag_size=20)
SUMS = BAGS._replace(bag_size=40, embedding_bags=False)


def turn(worker: Worker, path: Path, requests: list[dict[str, Any]]) -> float:
    time.sleep(0.1)  # The last turn's threads spin for a while.
    return float(median(worker.call("time_each", str(path), requests)))


def compare(work: str, shape: dlrm.Shape, dynamo: bool = False) -> None:
    # Each has other rows, so that none is in the cache.
    requests = [shape.draw(BATCH, seed) for seed in range(30)]
    with fresh_kerfd() as (server, folder):
        os.environ.update(KERF_SERVER=server.address, XDG_DATA_HOME=str(folder))
        source = dlrm.export(shape, folder / "dlrm.onnx", dynamo)
        linked = folder / "linked/dlrm.onnx"
        kerf("link", source, "-o", linked, "--kernels")
        paths = [source, linked, onnx_models.transform(source, folder, server).path]
        with Worker() as worker:
            for path in paths:
                worker.call("open", str(path), THREADS, str(onnx_models.LIBRARY), True)
            expected, *answers = (worker.call("run", str(path), requests[0]) for path in paths)
            for answer in answers:
                onnx_models.assert_same(answer, expected)
            plain, *ours = alternate(5, *(partial(turn, worker, path, requests) for path in paths))
    for way, times in zip(["linked", "through `kerfd`"], ours):
        row(f"{work}, {way}", plain, times, speedup)


def main() -> None:
    heading(f"A DLRM from PyTorch, at batch {BATCH}", "Plain ONNX Runtime")
    compare("`EmbeddingBag`, TorchScript's export", BAGS)
    compare("`EmbeddingBag`, dynamo's export", BAGS, dynamo=True)
    compare("`Gather` and `ReduceSum`, bags of 40", SUMS)


if __name__ == "__main__":
    main()
