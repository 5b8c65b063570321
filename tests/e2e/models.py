"""Nets with their weights and inputs, and the comparison of kerf's results with Caffe2's own."""

import functools
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, NamedTuple

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2
from caffe2.python import core

import host_process
import oracle
from harness import ROOT, kerf

OWN_CORPUS = ROOT / "tests/corpus"
SHARED_CORPUS = ROOT.parent / "shared/corpus"

op = core.CreateOperator


class Transformed(NamedTuple):
    net: caffe2_pb2.NetDef
    report: dict

    @property
    def types(self):
        return [op.type for op in self.net.op]

    @property
    def host_types(self):
        return [op["type"] for op in self.report["host_ops"]]

    @property
    def warnings_beyond_cost(self):
        """The tests' nets are too small to be worth a call."""
        return [text for text in self.report["warnings"] if "costs more than it saves" not in text]


@dataclass
class Model:
    net: caffe2_pb2.NetDef
    spec: dict
    weights: dict
    draw_inputs: Callable  # From a batch size to arrays by name.
    outputs: list
    tolerance: float = 1e-4
    init_net: caffe2_pb2.NetDef = field(default=None)

    @property
    def batches(self):
        most = self.spec["max_batch_size"]
        return sorted({1, (most + 1) // 2, most})

    def write(self, folder):
        """Writes the net and its spec, and returns kerf's arguments for them."""
        (folder / "net.pb").write_bytes(self.net.SerializeToString())
        (folder / "spec.json").write_text(json.dumps(self.spec))
        return [folder / "net.pb", "--spec", folder / "spec.json"]

    def write_init_net(self, folder):
        fills = {"weights": {name: {"dtype": w.dtype.name} for name, w in self.weights.items()}}
        net = self.init_net or oracle.make_init_net(oracle.Case(self.net, fills), self.weights)
        (folder / "init.pb").write_bytes(net.SerializeToString())
        return folder / "init.pb"

    def transform(self, *flags, server=None):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            out, report = folder / "out.pb", folder / "report.json"
            where = ["--server", server.address] if server else []
            kerf("transform", *self.write(folder), "-o", out, "--report", report, *flags, *where)
            net = caffe2_pb2.NetDef.FromString(out.read_bytes())
            return Transformed(net, json.loads(report.read_text()))

    def shapes(self, *flags):
        with tempfile.TemporaryDirectory() as name:
            return json.loads(kerf("shapes", *self.write(Path(name)), "--json", *flags))

    def load(self, host, net, key="model"):
        host.load(key, net, self.init_net or self.weights, self.draw_inputs(1))

    def expected(self, inputs):
        """What Caffe2's own ops give, in this process."""
        self.load(host_process, self.net, "source")
        return host_process.run("source", inputs, self.outputs)

    def check(self, host, batch, key="model"):
        inputs = self.draw_inputs(batch)
        self.compare(host.run(key, inputs, self.outputs), self.expected(inputs))

    def compare(self, actual, expected):
        assert_same(actual, expected, self.tolerance)

    def verify(self, host, net, batches=None):
        self.load(host, net)
        for batch in batches or self.batches:
            self.check(host, batch)
        host.unload("model")


def assert_same(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        got = actual[name]
        assert (name, got.dtype, got.shape) == (name, want.dtype, want.shape)
        if want.dtype.kind == "f":
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def shared_file(relative):
    path = SHARED_CORPUS / relative
    if not path.exists():
        pytest.skip(f"the published nets are not in ../shared/corpus ({relative})")
    return path


def load_case(name):
    own = OWN_CORPUS / name
    return oracle.load_case(own if own.exists() else shared_file(f"caffe2/{name}"))


def spec_of(case):
    """Only metadata: what a fleet knows without loading the weights."""

    def keep(tensors, keys):
        return {name: {k: t[k] for k in keys if k in t} for name, t in tensors.items()}

    return {
        "max_batch_size": case.spec["max_batch_size"],
        "max_seq_size": case.spec["max_seq_size"],
        "inputs": keep(case.spec["inputs"], ["dtype", "dims"]),
        "weights": keep(case.spec["weights"], ["dtype", "dims", "values"]),
    }


@functools.lru_cache(maxsize=2)
def corpus_model(name, seed=0):
    case = load_case(name)
    weights = oracle.draw_weights(case, seed)
    quantized = any("scale" in weight for weight in case.spec["weights"].values())
    return Model(
        case.net,
        spec_of(case),
        weights,
        lambda batch: oracle.draw_inputs(case, batch, seed),
        list(case.spec["outputs"]),
        tolerance=1e-4 if case.spec["source"] == "generated" else 1e-3,
        init_net=oracle.make_init_net(case, weights) if quantized else None,
    )


def make_model(ops, inputs, outputs, weights=None, max_batch=5, seed=0, declare=True):
    """A model of `ops`. An input is a shape with "b" for the batch, or a function of the random
    generator and the batch. A weight is a shape or an array."""
    rng = np.random.default_rng(seed)
    arrays = {
        name: w if isinstance(w, np.ndarray) else rng.standard_normal(w).astype(np.float32)
        for name, w in (weights or {}).items()
    }

    def draw(batch):
        rng = np.random.default_rng([seed, batch])

        def normal(dims):
            return rng.standard_normal([batch if d == "b" else d for d in dims]).astype(np.float32)

        return {n: how(rng, batch) if callable(how) else normal(how) for n, how in inputs.items()}

    def describe(array):
        return {"dtype": array.dtype.name, "dims": list(array.shape)}

    hints = {name: describe(array) for name, array in draw(max_batch).items()}
    for name, how in inputs.items():
        dims = getattr(how, "dims", None) if callable(how) else how
        if dims is not None:
            hints[name]["kinds"] = ["batch" if d == "b" else "constant" for d in dims]
    metadata = {name: describe(array) for name, array in arrays.items()}
    for name, array in arrays.items():
        if array.dtype.kind == "i":
            metadata[name]["values"] = array.ravel().tolist()
    net = caffe2_pb2.NetDef(name="net", op=ops)
    if declare:
        net.external_input.extend([*inputs, *arrays])
        net.external_output.extend(outputs)
    spec = {"max_batch_size": max_batch, "inputs": hints, "weights": metadata}
    return Model(net, spec, arrays, draw, list(outputs))


def mlp(activation="Relu", seed=0):
    ops = [op("FC", ["x", "w", "b"], "h"), op(activation, "h", "y")]
    return make_model(ops, {"x": ["b", 32]}, ["y"], {"w": [16, 32], "b": [16]}, seed=seed)


def argument(operator, name):
    return next(arg for arg in operator.arg if arg.name == name)
