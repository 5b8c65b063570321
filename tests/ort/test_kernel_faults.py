"""Ops that break a check, a plan or a compile, and what the errors say."""

import json
import os
import re
import subprocess

import grpc
import numpy as np
import onnxruntime as ort
import pytest

import onnx_models
from faults import BACKENDS, FAULTY
from harness import BUILD, PATIENCE, kerf, run_kerf
from onnx_models import floats, mlp, parse, save
from rpc_client import Rpc

LEAST = np.iinfo(np.int64).min


def test_a_detector_may_find_nothing(transform):
    model = parse(
        """g (float[n] scores) => (float[k] top) {
          keep = Greater(scores, least)  nz = NonZero(keep)  idx = Squeeze(nz, zero)
          s = Gather(scores, idx)  n = Shape(s)  k = Min(n, five)
          top, at = TopK<axis=0>(s, k) }""",
        weights={"least": np.array(0, "float32"), "zero": np.array([0]), "five": np.array([5])},
    )
    transform(model).check(
        {"scores": -np.ones(9, "float32")}, {"scores": floats(30)}, {"scores": floats(0)}
    )


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        ("y, i = TopK<axis=0>(a, b)", np.zeros((3, 0), int), [2]),
        ("y, i = TopK(a, b)", np.zeros((0, 3), int), [0]),
        ("y = Div(a, b)", [[LEAST, 6]], [1, -1]),
        ("y = Mod(a, b)", [[6, LEAST], [5, LEAST]], [-1, 2]),
        ("y = Mod<fmod=1>(a, b)", [[6, LEAST]], [0, -1]),
        ("y = Div(a, b)", np.zeros((0, 2), int), [0, 0]),
    ],
)
def test_a_guard_refuses_nothing_that_runs(op, a, b, transform):
    model = parse(f"g (int64[n, m] a, int64[k] b) => (int64[?, ?] y) {{ {op} }}")
    assert transform(model).check({"a": np.array(a), "b": np.array(b)}).ops == ["Onnxifi"]


def test_a_kernel_that_cannot_load_its_packed_weights_packs_its_own(kerfd, tmp_path):
    model = parse(
        """g (int8[1, 64, 4, 4] x, float[1, 64] z) => (int8[1, 64, 4, 4] y, float[1, 64] p) {
          y = QLinearConv(x, s, zero, w, s, zero, s, zero)  p = MatMul(z, v) }""",
        weights={
            "s": np.array(0.1, "float32"),
            "zero": np.array(0, "int8"),
            "w": (9 * floats(64, 64, 1, 1)).astype("int8"),
            "v": (64, 64),
        },
    )
    thin = onnx_models.transform(model, tmp_path, kerfd)
    assert thin.check({"x": (9 * floats(1, 64, 4, 4)).astype("int8"), "z": floats(1, 64)}).ops == [
        "Onnxifi"
    ]
    # The MatMul's is still shared: its file has both forms.
    assert max(part.stat().st_size for part in (kerfd.store / "parts").iterdir()) >= 2 * 4 * 64 * 64


def test_a_contrib_op_whose_inference_reads_a_constant(transform):
    text = """g (float[n, 3] x) => (float[n, 1, 3] y) {
        axis = Constant<value=int32 {1}>()  a = com.microsoft.ExpandDims(x, axis)  y = Neg(a) }"""
    assert transform(parse(text, 17, com_microsoft=1)).check({"x": floats(2, 3)}).ops == ["Onnxifi"]


CHAIN = """g (float[n, 40] x) => (float[n, 40] y) {
    a = MatMul(x, w)  b = Tanh(a)  c = Sinh(b)  d = Neg(c)  e = Abs(d)
    f = Sinh(e)  y = MatMul(f, w) }"""


@pytest.mark.parametrize("backend", BACKENDS.values(), ids=BACKENDS)
def test_an_op_that_breaks_a_compile_costs_that_op_alone(backend, configured, tmp_path):
    server = configured(backends=[backend])
    thin = onnx_models.transform(
        parse(CHAIN, weights={"w": (40, 40)}), tmp_path, server, "--model-id", "m"
    )
    assert thin.check({"x": floats(2, 40)}).ops == ["Onnxifi", "Sinh", "Onnxifi", "Sinh", "Onnxifi"]
    assert thin.reasons == {"Sinh": "the backend takes it, but cannot compile it"}
    assert "--block 2,5 saves the search" in thin.stderr
    listing = Rpc(server).call("ListGraphs")
    assert {name.model_id for graph in listing.graphs for name in graph.names} == {"m"}
    assert not listing.failed


def test_a_transform_without_a_server_compiles_too(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"backends": [FAULTY]}))
    source = save(parse(CHAIN, weights={"w": (40, 40)}), tmp_path / "model.onnx")
    summary = kerf(
        "transform", source, "-o", tmp_path / "thin.onnx", "--config", tmp_path / "config.json"
    )
    assert "host: 2 Sinh: the backend takes it, but cannot compile it" in summary


def test_a_callers_mistake_is_its_own_and_names_the_node_of_its_model(kerfd, tmp_path):
    feeds = {"ids": floats(2, 8), "mask": floats(2, 9)}
    for name in ("layer.0/attention/Add", "the same graph's", ""):
        model = parse(
            "g (float[n, s] ids, float[n, s] mask) => (y) { a = Neg(ids)  y = Add(a, mask) }"
        )
        model.graph.node[1].name = name
        onnx_models.transform(model, tmp_path, kerfd, "--model-id", f"m{len(name)}")
        error = Rpc(kerfd).refusal(f"m{len(name)}:0", feeds)
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert (
            f"Add node. Name:'{name or 'y'}' Status Message: Attempting to broadcast"
            in error.details()
        )
    assert kerfd.compiles == 1


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        (
            "[product] a = MatMul(x, z)  y = Relu(a)",
            "Name:'product' Status Message: MatMul dimension mismatch",
        ),
        (
            "[join] y = Concat<axis=0>(x, z)",
            "Name:'join' Status Message: Non concat axis dimensions must match",
        ),
        (
            "k = Shape(z)  [fold] y = Reshape(x, k)",
            "Name:'fold' Status Message: The input tensor cannot be reshaped",
        ),
        (
            "i = Shape(z)  j = Sub(i, i)  [ratio] k = Div(i, j)  y = Cast<to=1>(k)",
            "Name:'ratio' Status Message: an integer",
        ),
        (
            """n = Size(x)  c = Cast<to=9>(n)  [outer] y = If(c) <
                 then_branch = t () => (p) { [inner] p = Add(x, z) },
                 else_branch = e () => (q) { q = Neg(x) }>""",
            "Name:'outer'.*Name:'inner' Status Message: Attempting",
        ),
    ],
    ids=range(5),
)
def test_a_kernels_error_has_its_node_and_no_source_code(ops, expected, transform):
    session = transform(parse(f"g (float[a, b] x, float[c, d] z) => (y) {{ {ops} }}")).session()
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{expected}") as failure:
        session.run(None, {"x": floats(2, 3), "z": floats(4, 5)})
    assert not re.search(r"::|\.(cc|h):", str(failure.value))


def test_a_disk_that_fills_during_a_compile_is_named(tmp_path):
    model = parse("g (float[n, 1000] x) => (y) { y = MatMul(x, w) }", weights={"w": (1000, 1000)})
    command = [
        BUILD / "bin/kerf",
        "transform",
        save(model, tmp_path / "m.onnx"),
        "-o",
        tmp_path / "t.onnx",
    ]
    (tmp_path / "data").mkdir()
    script = 'mount -t tmpfs -o size=6m tmpfs "$XDG_DATA_HOME" && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    result = subprocess.run([*unshare, *command], capture_output=True, text=True, timeout=PATIENCE)
    if not result.stderr.startswith("kerf"):
        pytest.skip(f"no user namespace can be made: {result.stderr}")
    assert (result.returncode, "disk filled up" in result.stderr) == (1, True), result.stderr
    assert "--block" not in result.stderr


@pytest.mark.parametrize("name", ["model.ort", "model.onnx", "model.pb"])
@pytest.mark.parametrize("command", ["transform", "explain", "verify"])
def test_onnx_runtimes_own_format_is_named(command, name, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    ort.InferenceSession(mlp().SerializeToString(), options)
    os.rename(tmp_path / "saved.ort", tmp_path / name)
    out = tmp_path / f"thin{'.pb' if name.endswith('pb') else '.onnx'}"
    flags = {"transform": ["-o", out], "explain": [], "verify": ["--caffe2-python", "python"]}[
        command
    ]
    result = run_kerf(command, tmp_path / name, *flags)
    assert (
        result.returncode,
        "give the ONNX model that it was converted from" in result.stderr,
    ) == (1, True), result.stderr


def test_the_engine_is_named(kerfd, tmp_path):
    engine = f"ort (onnxruntime-{ort.__version__})"
    source = save(mlp(), tmp_path / "model.onnx")
    assert engine in kerf(
        "transform", source, "-o", tmp_path / "thin.onnx", "--server", kerfd.address
    )
    assert engine in kerf("graphs", "--server", kerfd.address)


def test_a_name_that_the_optimizer_makes_up_in_two_scopes(kerfd, tmp_path):
    """It joins Gathers into a Split, as in Mask R-CNN, and cannot load the result that it saves."""

    def columns(source, prefix):
        gathers = " ".join(f"{prefix}{i} = Gather<axis=1>({source}, at{i})" for i in range(3))
        return f"{gathers}  {prefix} = Sum({prefix}0, {prefix}1, {prefix}2)"

    model = parse(
        f"""g (float[n, 64] x, bool flag) => (float[n] y) {{
          a = MatMul(x, w)  {columns("a", "s")}
          y = If(flag) <
            then_branch = t () => (p) {{ b = Abs(a)  {columns("b", "q")}  p = Mul(q, s) }},
            else_branch = e () => (r) {{ r = Neg(s) }}> }}""",
        weights={"w": (64, 3), **{f"at{i}": np.array(i) for i in range(3)}},
    )
    thin = onnx_models.transform(model, tmp_path, kerfd)
    assert thin.check({"x": floats(2, 64), "flag": np.array(True)}).ops == ["Onnxifi"]
    (optimized,) = (part.read_bytes() for part in (kerfd.store / "parts").iterdir())
    assert optimized.count(b"\x22\x05Split") == 2
