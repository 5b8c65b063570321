"""The lookup alone: kerf's kernel in a linked model, against Caffe2's and PyTorch's."""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from measure import THREADS, alternate, heading, multiple, row

import onnx_models
from harness import kerf

TABLE_BYTES = 256 << 20
BAGS = 2048
WIDTHS, BAG_SIZES = (16, 32, 64, 128, 256), (5, 20, 80)


def draw_table(width: int, quantized: bool) -> Any:
    rows = TABLE_BYTES // (width + 8 if quantized else 4 * width)
    rng = np.random.default_rng(0)
    if not quantized:
        return rng.random((rows, width), "float32")
    scale_and_bias = rng.random((rows, 2), "float32").view("uint8")
    return np.hstack([rng.integers(256, size=(rows, width), dtype="uint8"), scale_and_bias])


def link(table: Any, folder: Path) -> Path:
    """The op as the compiler writes it for a SparseLengthsSum: see base/lookup_op.h."""
    no_padding = [-(2**63)]
    unset = ["pooling", "rest", "weighted", "wraps", "keeps_axis", "empty_is_zero"]
    model = onnx_models.parse(
        "g (int64[n] ids, int32[b] lengths) => (float[b, w] pooled) {}",
        weights={"table": table},
        ai_kerf_kernels=1,
    )
    op = onnx.helper.make_node(
        "PooledLookup",
        ["table", "ids", "lengths"],
        ["pooled"],
        domain="ai.kerf.kernels",
        label0="lookup",
        storage=[int(table.dtype == np.uint8)],
        bags=[1],
        padding=no_padding,
        negative_padding=no_padding,
        **{name: [0] for name in unset},
    )
    model.graph.node.append(op)
    kerf("link", onnx_models.save(model, folder / "model.onnx"), "-o", folder / "linked.onnx")
    return folder / "linked.onnx"


def in_kerf(model: Path, bag_size: int, threads: int) -> Callable[[Any], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.register_custom_ops_library(str(onnx_models.LIBRARY))
    session = onnxruntime.InferenceSession(model, options)
    lengths = np.full(BAGS, bag_size, np.int32)
    return lambda ids: session.run(None, {"ids": ids, "lengths": lengths})[0]


def in_pytorch(table: Any, bag_size: int, threads: int) -> Callable[[Any], Any]:
    torch.set_num_threads(threads)
    offsets = torch.arange(BAGS + 1) * bag_size
    if table.dtype == torch.uint8:
        pool = partial(torch.ops.quantized.embedding_bag_byte_rowwise_offsets, table)
    else:
        pool = partial(torch.nn.functional.embedding_bag, weight=table, mode="sum")
    return lambda ids: pool(torch.from_numpy(ids), offsets=offsets, include_last_offset=True)


def turn(pool: Callable[[Any], Any], batches: Any, threads: int) -> float:
    pool(batches[-1])
    start = time.perf_counter()
    for ids in batches:
        pool(ids)
    seconds = time.perf_counter() - start
    time.sleep(0.21 * (threads > 1))  # Its threads spin for so long.
    return seconds / len(batches)


def caffe2_turn(caffe2: subprocess.Popen[str]) -> float:
    assert caffe2.stdout is not None
    print(file=caffe2.stdin, flush=True)
    return float(caffe2.stdout.readline())


class Case(NamedTuple):
    """Nanoseconds for each row."""

    name: str
    peers: list[list[float]]
    kerf: list[float]

    def faster_peer(self) -> list[float]:
        return min(self.peers, key=median)

    def ratio(self) -> float:
        return median(self.kerf) / median(self.faster_peer())


def compare(table: Any, model: Path, bag_size: int, folder: Path) -> Iterator[Case]:
    # A turn reads as many bytes as the table has, so it finds few rows in the cache.
    count = max(4, TABLE_BYTES // max(table[0].nbytes, 64) // (BAGS * bag_size))
    ids = np.random.default_rng(1).integers(len(table), size=(count, BAGS, bag_size))
    np.save(folder / "ids.npy", ids)
    batches = list(ids.reshape(count, -1))
    command: list[str | Path] = [
        os.environ["KERF_CAFFE2_PYTHON"],
        Path(__file__).with_name("caffe2_lookup.py"),
        folder,
    ]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
    ) as caffe2:
        caffe2_turn(caffe2)
        expected = np.load(folder / "pooled.npy")
        for threads in sorted({1, THREADS}):
            pools = in_pytorch(table, bag_size, threads), in_kerf(model, bag_size, threads)
            for pool in pools:
                onnx_models.assert_same([np.asarray(pool(batches[-1]))], [expected])
            turns = [partial(turn, pool, batches, threads) for pool in pools]
            times = alternate(7, partial(caffe2_turn, caffe2), *turns)
            *peers, ours = ([1e9 * it / (BAGS * bag_size) for it in each] for each in times)
            yield Case(f"bags of {bag_size}, {threads} thread{'s' * (threads > 1)}", peers, ours)


def main() -> None:
    ratios: list[float] = []
    heading("A row of a lookup: the worst case", "The faster", "Caffe2", "PyTorch")
    widths = [int(width) for width in sys.argv[1:]] or WIDTHS
    for quantized, width in itertools.product([False, True], widths):
        with tempfile.TemporaryDirectory() as name, torch.inference_mode():
            os.environ["XDG_DATA_HOME"] = name
            table = draw_table(width, quantized)
            np.save(Path(name, "table.npy"), table)
            model = link(table, Path(name))
            work = f"{'8-bit' if quantized else 'float32'}, width {width}"
            own = torch.from_numpy(table).clone()
            cases = [it for size in BAG_SIZES for it in compare(own, model, size, Path(name))]
        worst = max(cases, key=Case.ratio)
        row(f"{work}: {worst.name}", worst.faster_peer(), worst.kerf, multiple, "ns", worst.peers)
        ratios += map(Case.ratio, cases)
    print(f"\nOf all {len(ratios)} cases, the median ratio is {median(ratios):.2f}x, ", end="")
    print(f"and {sum(ratio > 1.1 for ratio in ratios)} are above 1.1x.")


if __name__ == "__main__":
    main()
