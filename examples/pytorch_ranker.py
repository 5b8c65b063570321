"""Exports a DLRM from PyTorch, and times it in plain ONNX Runtime, linked, and through kerfd."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime

import dlrm
from daemon import BUILD, kerfd

SHAPE = dlrm.Shape(tables=26, rows=40_000, width=64, bag_size=20)
BATCH = 128


def kerf(*args: str | Path) -> None:
    subprocess.run([BUILD / "bin/kerf", *args], check=True)


def serve(model: Path, requests: list[dict[str, Any]]) -> tuple[list[Any], float]:
    """Returns the scores, and the milliseconds of the median request."""
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(BUILD / "lib/kerf/libkerf_ort_ops.so"))
    session = onnxruntime.InferenceSession(model, options)
    scores, times = [], []
    for feeds in requests:
        start = time.perf_counter()
        scores.append(session.run(None, feeds)[0])
        times.append(1000 * (time.perf_counter() - start))
    return scores, median(times)


def main() -> None:
    requests = [SHAPE.draw(BATCH, seed) for seed in range(50)]
    with tempfile.TemporaryDirectory() as name, kerfd(Path(name, "store")) as server:
        os.environ.update(KERF_SERVER=server.grpc, XDG_DATA_HOME=name)
        source = dlrm.export(SHAPE, Path(name, "dlrm.onnx"))
        linked, thin = Path(name, "linked/dlrm.onnx"), Path(name, "thin.onnx")
        kerf("link", source, "-o", linked, "--kernels")
        kerf("transform", source, "-o", thin, "--model-id", "dlrm")
        print(f"\n{BATCH} candidates, each with {SHAPE.bag_size} ids for {SHAPE.tables} tables:")
        expected, plain = serve(source, requests)
        print(f"Plain ONNX Runtime {plain:6.1f} ms")
        for way, model in [("Linked", linked), ("Through kerfd", thin)]:
            scores, taken = serve(model, requests)
            np.testing.assert_allclose(scores, expected, atol=1e-5)
            print(f"{way:18} {taken:6.1f} ms, {plain / taken:.1f}x faster, with the same scores")


if __name__ == "__main__":
    main()
