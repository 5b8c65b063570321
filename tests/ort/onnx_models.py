"""ONNX models for the tests: building them, transforming them, and judging the result."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

from harness import BUILD, run_kerf

LIBRARY = BUILD / "lib/kerf/libkerf_ort_ops.so"
ort.set_default_logger_severity(4)


def parse(text, opset=18, ir=8, weights=(), seed=0, **opsets):
    """A model in ONNX's text syntax. `weights` maps names to arrays, or to shapes to draw."""
    domains = {"": opset, **{name.replace("_", "."): version for name, version in opsets.items()}}
    imports = ", ".join(f'"{name}": {version}' for name, version in domains.items())
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")
    rng = np.random.default_rng(seed)
    for name, weight in dict(weights).items():
        array = weight if isinstance(weight, np.ndarray) else rng.standard_normal(weight, "float32")
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def mlp(seed=0):
    text = """g (float[batch, 40] x) => (float[batch, 30] y) {
        h = MatMul(x, w)  a = Relu(h)  y = MatMul(a, v) }"""
    return parse(text, weights={"w": (40, 50), "v": (50, 30)}, seed=seed)


def memory_hog(fill=1):
    """A run takes three tensors of `n` floats, and answers fill + sin(fill)."""
    return parse(f"""g (int64[1] n) => (float y) {{
        a = ConstantOfShape<value = float[1] {{{fill}}}>(n)  b = Sin(a)  c = Add(a, b)
        y = ReduceMax<keepdims=0>(c) }}""")


def floats(*dims, seed=1):
    return np.random.default_rng(seed).standard_normal(dims, "float32")


def save(model, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(model.SerializeToString())
    return path


def plain_session(model, optimize=True):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options)


def thin_session(path, server):
    os.environ["KERF_SERVER"] = server.address
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(str(LIBRARY))
    return ort.InferenceSession(str(path), options)


def assert_same(actual, expected, tolerance=1e-4):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        if isinstance(wanted, list):
            assert_same(got, wanted, tolerance)
        elif isinstance(wanted, dict):
            assert list(got) == list(wanted)
            assert_same(*([np.array(list(each.values()))] for each in (got, wanted)), tolerance)
        elif not isinstance(wanted, np.ndarray):
            assert got == wanted
        else:
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
                np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)
            else:
                np.testing.assert_array_equal(got, wanted)


@dataclass
class Thin:
    source: Path
    path: Path
    report: dict
    stderr: str
    server: object

    @property
    def model(self):
        return onnx.load(self.path, load_external_data=False)

    @property
    def ops(self):
        return [node.op_type for node in self.model.graph.node]

    @property
    def reasons(self):
        return {op["type"]: op["reason"] for op in self.report["host_ops"]}

    def session(self):
        return thin_session(self.path, self.server)

    def check(self, *all_feeds, tolerance=1e-4):
        """The thin model is valid if the source is, and gives the source's answers."""
        if is_valid(self.source):
            onnx.checker.check_model(self.path, full_check=True)
        thin, plain = self.session(), plain_session(self.source)
        assert all_feeds
        for feeds in all_feeds:
            assert_same(thin.run(None, feeds), plain.run(None, feeds), tolerance)
        return self


def is_valid(path):
    try:
        onnx.checker.check_model(Path(path).resolve(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def transform(model, folder, server, *flags):
    """`model` is a ModelProto or a path."""
    folder.mkdir(parents=True, exist_ok=True)
    source = save(model, folder / "model.onnx") if isinstance(model, onnx.ModelProto) else model
    out, report = folder / "thin.onnx", folder / "report.json"
    result = run_kerf(
        "transform", source, "-o", out, "--report", report, "--server", server.address, *flags
    )
    assert result.returncode == 0, result.stderr
    return Thin(source, out, json.loads(report.read_text()), result.stderr, server)


def deploy(model, folder, server, model_id, *flags):
    """For callers by name, with no thin model. Returns the command's result."""
    source = save(model, folder / "model.onnx")
    result = run_kerf(
        "transform", source, "--model-id", model_id, "--server", server.address, *flags
    )
    assert result.returncode == 0, result.stderr
    return result


def shapes(path, server, *flags):
    result = run_kerf("shapes", path, "--json", "--server", server.address, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Observer:
    """Runs a model in plain ONNX Runtime, and sees every tensor of its main graph."""

    def __init__(self, model):
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        returned = {output.name for output in exposed.graph.output}
        for node in exposed.graph.node:
            for name in set(node.output) - returned - {""}:
                exposed.graph.output.add(name=name)
        self._session = plain_session(exposed, optimize=False)
        outputs = self._session.get_outputs()
        self._names = [output.name for output in outputs if output.type.startswith("tensor")]

    def sizes(self, feeds):
        values = {name: ort_value(value) for name, value in feeds.items()}
        results = self._session.run_with_ort_values(self._names, values) if self._names else []
        return {name: result.shape() for name, result in zip(self._names, results)}

    def check(self, bounds, feeds):
        """No bound is below a size, and a constant is the size. Returns the sizes."""
        sizes = self.sizes(feeds)
        for name, dims in sizes.items():
            entry = bounds[name]
            if entry["dims"] is None:
                continue
            assert len(dims) == len(entry["dims"]), (name, dims, entry)
            for size, bound, kind in zip(dims, entry["dims"], entry["kinds"]):
                fits = size == bound if kind == "constant" else bound is None or size <= bound
                assert fits, (name, dims, entry)
        return sizes


def ort_value(value):
    return value if isinstance(value, ort.OrtValue) else ort.OrtValue.ortvalue_from_numpy(value)


def without_bound(bounds):
    return [
        name for name, entry in bounds.items() if entry["dims"] is None or None in entry["dims"]
    ]
