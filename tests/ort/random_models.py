"""Draws small ONNX models from a seed, with declarations as true and false as exporters'."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

import random_ops
from onnx_models import parse, plain_session

MAX_BATCH, MAX_SEQ = 4, 6
BOUNDS = ("--max-batch", MAX_BATCH, "--max-seq", MAX_SEQ)
# The sizes at which each op is tried as it is drawn.
EXAMPLE = (2, 5)


@dataclass
class Input:
    name: str
    dtype: str
    dims: list  # A size, a name, or None. Only the first two vary.

    def shape(self, sizes):
        return [dim if isinstance(dim, int) else sizes[i] for i, dim in enumerate(self.dims)]


class Drawing:
    """A model in the making. An op is kept only if plain ONNX Runtime runs it on the example."""

    def __init__(self, seed, dtype):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.opset = self.random.choice([17, 18, 21])
        self.dtype = dtype
        self.inputs, self.nodes, self.weights, self.example = [], [], {}, {}
        self.names = 0
        self.is_honest = seed % 2 == 0

    def name(self):
        self.names += 1
        return f"t{self.names}"

    def add_input(self, dtype, dims):
        self.inputs.append(Input(f"x{len(self.inputs)}", dtype, dims))
        self.example[self.inputs[-1].name] = self.array(dtype, self.inputs[-1].shape(EXAMPLE))
        return self.inputs[-1].name

    def array(self, dtype, shape):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.standard_normal(shape), dtype)
        return np.asarray(self.rng.integers(0, 3, shape), dtype)

    def constant(self, value, dtype=None):
        name = self.name()
        self.weights[name] = np.array(value, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, "int64")

    def weight(self, *shape, scale=1):
        return self.constant(scale * self.rng.standard_normal(shape), self.dtype)

    def op(self, kind, *inputs, outputs=1):
        """Raises Unsuitable if it does not run."""
        names = [self.name() for _ in range(outputs)]
        arguments = ", ".join(name or '""' for name in inputs)
        text = f"g () => ({', '.join(names)}) {{ {', '.join(names)} = {kind}({arguments}) }}"
        model = self._model(text)
        model.graph.node[0].name = f"{names[0]}/node"
        reads = {
            name
            for name in self.example
            if name in text.replace(",", " ").replace("(", " ").replace(")", " ").split()
        }
        model.graph.input.extend(
            declaration(name, self.example[name], None) for name in sorted(reads)
        )
        try:
            results = plain_session(model, optimize=False).run(
                None, {name: self.example[name] for name in reads}
            )
        except Exception as error:
            raise random_ops.Unsuitable from error
        # Kernels crash on some empty tensors, and this process must live.
        if not all(0 < result.size <= 4096 for result in results):
            raise random_ops.Unsuitable
        self.nodes.append(model.graph.node[0])
        self.example.update(zip(names, results))
        return names[0] if outputs == 1 else names

    def pick(self, dtype=None, rank=range(6)):
        """A tensor, most likely a recent one."""
        fitting = [
            name
            for name, array in self.example.items()
            if array.dtype == (dtype or self.dtype) and array.ndim in rank
        ]
        if not fitting:
            raise random_ops.Unsuitable
        return self.random.choices(fitting, [2**i for i in range(len(fitting))])[0]

    def shape(self, name):
        return self.example[name].shape

    def grow(self, patterns, count):
        for _ in range(20 * count):
            before = len(self.nodes), dict(self.example)
            try:
                self.random.choice(patterns)(self)
                count -= 1
            except random_ops.Unsuitable:
                del self.nodes[before[0] :]
                self.example = before[1]
            if count == 0:
                return

    def _model(self, text):
        return parse(text, self.opset, ir=10, weights=self.weights, com_microsoft=1)

    def undeclared(self):
        """The model with no shapes but its inputs'."""
        model = self._model("g () => () {}")
        graph = model.graph
        graph.node.extend(self.nodes)
        for entry in self.inputs:
            graph.input.append(declaration(entry.name, self.example[entry.name], entry.dims))
        read = {name for node in self.nodes for name in node.input}
        for node in self.nodes:
            for name in node.output:
                if name not in read or self.random.random() < 0.1:
                    graph.output.append(declaration(name, self.example[name], None))
        return model

    def declare(self, undeclared):
        model = onnx.ModelProto.FromString(undeclared.SerializeToString())
        outputs = {output.name: output for output in model.graph.output}
        for name in (name for node in self.nodes for name in node.output):
            info = declaration(name, self.example[name], self._claim(name))
            if name in outputs:
                outputs[name].CopyFrom(info)
            elif self.random.random() < 0.4:
                model.graph.value_info.append(info)
        return model

    def _claim(self, name):
        shape = self.shape(name)
        harmless = [
            None,
            [None if size in EXAMPLE else f"size{size}" for size in shape],
            [f"{name}_dim_{axis}" for axis in range(len(shape))],
            [self.random.choice(["batch", "seq", None]) for _ in shape],
        ]
        shared = dict(zip(EXAMPLE, ("batch", "seq")))
        stale = [
            [shared.get(size, size) for size in shape],
            list(shape),
            [size + self.random.randrange(2) for size in shape],
            [*shape, 1],
        ]
        return self.random.choice(harmless if self.is_honest else harmless + stale)

    def feeds(self):
        """At 0, 1 and the bounds, first with all inputs alike and then with each sized apart."""
        alike = [EXAMPLE, (1, 1), (MAX_BATCH, MAX_SEQ), (0, 3), (3, 0), (0, 0), (1, MAX_SEQ)]
        trials = [[sizes] * len(self.inputs) for sizes in alike]
        for odd in range(len(self.inputs) if len(self.inputs) > 1 else 0):
            for sizes in [(1, 5), (2, 1), (2, MAX_SEQ), (MAX_BATCH, 5), (0, 5), (2, 0), (1, 1)]:
                trials.append([sizes if i == odd else EXAMPLE for i in range(len(self.inputs))])
        all_feeds = [
            {
                entry.name: self.array(entry.dtype, entry.shape(size))
                for entry, size in zip(self.inputs, sizes)
            }
            for sizes in trials
        ]
        # ONNX Runtime takes any shape for a scalar.
        if any(not entry.dims for entry in self.inputs):
            all_feeds.append({name: np.atleast_1d(array) for name, array in all_feeds[0].items()})
        return all_feeds


def declaration(name, example, dims):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), dims)


def _add_inputs(drawing):
    choose = drawing.random.choice
    for i in range(choose([1, 2, 2, 3])):
        rows = choose(["batch", "batch", "batch", f"batch{i}", None])
        length = choose(["seq", "seq", "seq", f"seq{i}", None])
        drawing.add_input(
            drawing.dtype, choose([[rows, length, 8], [rows, length, 8], [rows, length], [rows, 8]])
        )
    if drawing.random.random() < 0.2:
        drawing.add_input(drawing.dtype, [])


def general(seed):
    drawing = Drawing(seed, "float32")
    _add_inputs(drawing)
    drawing.grow(random_ops.ARITHMETIC + 3 * random_ops.SHAPING, drawing.random.randint(2, 4))
    return drawing


def float16(seed):
    drawing = Drawing(seed, "float16")
    _add_inputs(drawing)
    drawing.grow(random_ops.ARITHMETIC + random_ops.HALF, drawing.random.randint(3, 5))
    return drawing


def quantized(seed):
    drawing = Drawing(seed, "float32")
    drawing.storage = drawing.random.choice(["int8", "uint8"])
    drawing.last = drawing.add_input("float32", ["batch", 64, 3, 3])
    drawing.grow(random_ops.QUANTIZED, drawing.random.randint(2, 3))
    return drawing


FAMILIES = {family.__name__: family for family in (general, float16, quantized)}
