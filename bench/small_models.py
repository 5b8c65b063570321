"""Ten thousand small models on one server, all in memory. The arguments are other counts."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np
from catalog import print_table
from measure import fresh_kerfd
from onnx import numpy_helper

from onnx_models import assert_same, floats, parse
from rpc_client import Rpc, without_weights

TEXT = """g (float[batch, 40] x) => (float[batch, 40] y) {
    a = MatMul(x, w0)  b = Relu(a)  c = MatMul(b, w1)  d = Relu(c)
    e = MatMul(d, w2)  f = Relu(e)  y = MatMul(f, w3) }"""
ROWS = floats(2, 40)


def model_of(index: int) -> Any:
    return parse(TEXT, weights={f"w{layer}": (40, 40) for layer in range(4)}, seed=index)


class SmallModels:
    def deploy(self, rpc: Rpc, index: int) -> None:
        rpc.deploy(f"small-{index}", *without_weights(model_of(index)), max_batch_size=8)

    def call(self, rpc: Rpc, index: int) -> float:
        start = time.perf_counter()
        answer = rpc.run(f"small-{index}", {"x": ROWS})
        taken = time.perf_counter() - start
        *hidden, last = map(numpy_helper.to_array, model_of(index).graph.initializer)
        rows = ROWS
        for weight in hidden:
            rows = np.maximum(rows @ weight, 0)
        assert_same(answer, [rows @ last])
        return taken


def main(few: int = 1_000, many: int = 10_000) -> None:
    with fresh_kerfd() as (server, _):
        print_table("Small models", server, SmallModels(), few, many)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
