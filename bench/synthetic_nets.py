"""Caffe2 nets of any size. Every tenth op is a Sin, which the benchmarks block."""

from __future__ import annotations

import random
from typing import Any, Callable

from caffe2.proto import caffe2_pb2

from models import Model, make_model

WIDTH = 8


def _op(kind: str, inputs: list[str], output: str) -> Any:
    return caffe2_pb2.OperatorDef(type=kind, input=inputs, output=[output])


def _layer(i: int, source: str) -> Any:
    if i % 2:
        return _op("Sin" if i % 10 == 9 else "Relu", [source], f"h{i}")
    return _op("FC", [source, f"w{i}", f"b{i}"], f"h{i}")


def _model(ops: list[Any]) -> Model:
    weights = {}
    for op in ops:
        if op.type == "FC":
            weights.update({op.input[1]: [WIDTH, WIDTH], op.input[2]: [WIDTH]})
    read = {name for op in ops for name in op.input}
    outputs = [op.output[0] for op in ops if op.output[0] not in read]
    model = make_model(ops, {"x": ["b", WIDTH]}, outputs, weights)
    for weight in model.weights.values():
        weight /= 4  # Otherwise each layer enlarges rounding errors, and no two runtimes agree.
    return model


def chain(size: int) -> Model:
    return _model([_layer(i, f"h{i - 1}" if i else "x") for i in range(size)])


def random_dag(size: int) -> Model:
    """Each op reads one or two of the 100 results before it."""
    rng = random.Random(0)

    def earlier(i: int) -> str:
        return f"h{rng.randrange(max(i - 100, 0), i)}" if i else "x"

    ops = [
        _op("Sum", [earlier(i), earlier(i)], f"h{i}") if i % 4 == 2 else _layer(i, earlier(i))
        for i in range(size)
    ]
    return _model(ops)


def wide(size: int) -> Model:
    """Towers of two ops, all joined by one Concat."""
    towers = [_layer(i, f"h{i - 1}" if i % 2 else "x") for i in range(size)]
    join = _op("Concat", [op.output[0] for op in towers[1::2]], "y")
    join.output.append("sizes")
    return _model([*towers, join])


SHAPES: dict[str, Callable[[int], Model]] = {
    "chain": chain,
    "random DAG": random_dag,
    "wide net": wide,
}
