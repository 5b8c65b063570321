"""DLRMs in Caffe2: its own ops against the local library."""

from __future__ import annotations

import os
import time
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from measure import THREADS, RatioFormat, alternate, heading, multiple, row, speedup

from harness import Host
from models import Model, corpus_model, make_model, op

TABLES, WIDTH, BAG_SIZE, BATCH = 26, 64, 20, 128
ROWS = (1 << 30) // (TABLES * WIDTH * 4)


def production_dlrm() -> Model:
    """As the corpus's, with 1 GiB of tables."""
    rng = np.random.default_rng(0)
    row, column = np.tril_indices(TABLES + 1, -1)
    ops = []
    weights: dict[str, Any] = {"pairs": (row * (TABLES + 1) + column).astype(np.int32)}
    inputs: dict[str, Any] = {"dense": ["b", 13]}

    def layers(name: str, blob: str, sizes: list[int], last: str) -> None:
        for i, (before, after) in enumerate(zip(sizes, sizes[1:])):
            weights[f"{name}_w{i}"] = rng.standard_normal((after, before), "float32") / before**0.5
            weights[f"{name}_b{i}"] = np.zeros(after, "float32")
            ops.append(op("FC", [blob, f"{name}_w{i}", f"{name}_b{i}"], f"{name}{i}"))
            blob, kind = (name, last) if i == len(sizes) - 2 else (f"{name}{i}", "Relu")
            ops.append(op(kind, f"{name}{i}", blob))

    layers("own", "dense", [13, 512, 256, WIDTH], "Relu")
    for i in range(TABLES):
        weights[f"table{i}"] = (rng.random((ROWS, WIDTH), "float32") - 0.5) / 5
        inputs[f"ids{i}"] = lambda _, batch: rng.integers(ROWS, size=BAG_SIZE * batch)
        inputs[f"lengths{i}"] = lambda _, batch: np.full(batch, BAG_SIZE, np.int32)
        ops.append(op("SparseLengthsSum", [f"table{i}", f"ids{i}", f"lengths{i}"], f"pooled{i}"))
    features = ["own", *(f"pooled{i}" for i in range(TABLES))]
    ops += [
        op("Concat", features, ["features", "features_split"], axis=1, add_axis=1),
        op("BatchMatMul", ["features", "features"], "products", trans_b=1),
        op("Flatten", "products", "flat"),
        op("BatchGather", ["flat", "pairs"], "lower"),
        op("Concat", ["own", "lower"], ["joined", "joined_split"], axis=1),
    ]
    layers("score", "joined", [WIDTH + len(row), 512, 256, 1], "Sigmoid")
    model = make_model(ops, inputs, ["score"], weights, BATCH)
    model.spec["max_seq_size"] = BATCH * BAG_SIZE
    return model


def turn(host: Host, key: str, requests: list[dict[str, Any]], repeats: int) -> float:
    time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after Caffe2's turn, on the same cores.
    return float(median(host.time_each(key, requests, repeats)))


def compare(work: str, model: Model, batch: int, repeats: int, ratio_format: RatioFormat) -> None:
    result = model.transform()
    assert result.types.count("Onnxifi") == 1
    assert result.host_types == []
    requests = [model.draw_inputs(batch) for _ in range(40)]
    with Host("local") as host:
        model.load(host, model.net, "source")
        model.load(host, result.net, "net")
        model.compare(*(host.run(key, requests[0], model.outputs) for key in ("net", "source")))
        turns = (partial(turn, host, key, requests, repeats) for key in ("source", "net"))
        peer, ours = alternate(9, *turns)
    row(work, peer, ours, ratio_format)


def main() -> None:
    os.environ.update(OMP_NUM_THREADS=str(THREADS), MKL_NUM_THREADS=str(THREADS))
    heading("A DLRM in Caffe2, with the local library", "Caffe2's own ops")
    compare("The corpus's, at batch 1", corpus_model("dlrm"), 1, 100, multiple)
    compare(f"1 GiB of tables, at batch {BATCH}", production_dlrm(), BATCH, 1, speedup)


if __name__ == "__main__":
    main()
