"""What a model declares is a hint, and a thin model declares what its source would seem to."""

import json
import os
import subprocess

import numpy as np
import pytest

import onnx_models
from differential import interface
from harness import PATIENCE, kerf
from onnx_models import LIBRARY, assert_same, floats, parse, plain_session, save

INTEGERS = {
    name: np.array([value]) for value, name in enumerate(["zero", "one", "two", "three", "four"])
}


def check_each_cut(transform, model, feeds, *flags):
    plain = plain_session(model)
    for cut in [(), *(("--block", i) for i in range(len(model.graph.node)))]:
        session = transform(model, *flags, *cut).session()
        assert interface(session) == interface(plain), cut
        for inputs in feeds:
            assert_same(session.run(None, inputs), plain.run(None, inputs))


def test_two_dimensions_of_one_name_may_differ(transform, shapes, tmp_path):
    model = parse(
        """g (float[1, seq] x, float[1, seq] mask) => (float[1, past] old, float[1, 1] y) {
          si = Shape<start=1>(x)  sm = Shape<start=1>(mask)  past = Sub(sm, si)
          old = Slice(mask, zero, past, one)  s = Shape(old)  n = Gather(s, one)  f = Cast<to=1>(n)
          e = ReduceSum(x, one)  y = Add(e, f) }""",
        17,
        weights=INTEGERS,
    )
    feeds = [{"x": floats(1, 1), "mask": floats(1, length)} for length in (1, 5, 16)]
    check_each_cut(transform, model, feeds, "--max-seq", 16)
    assert shapes(save(model, tmp_path / "m.onnx"), "--max-seq", 16)["old"]["dims"] == [1, 16]


def test_tensors_of_one_name_do_not_share_a_buffer(transform):
    model = parse(
        """g (float[n] a, float[n] b) => (float y) {
          p = Neg(a)  s = ReduceSum<keepdims=0>(p)  q = Add(b, s)
          r = Abs(q)  y = ReduceSum<keepdims=0>(r) }"""
    )
    a, b = floats(2), floats(5)
    (y,) = transform(model).session().run(None, {"a": a, "b": b})
    np.testing.assert_allclose(y, np.abs(b - a.sum()).sum(), rtol=1e-5)


def test_a_stale_output_shape_is_corrected(transform):
    model = parse(
        """g (float[1, 3, 16, 16] x) => (float[1, 4, 4, 4] feat, float[1, 4] y) {
          c = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)  feat = Relu(c)  s = Shape(feat)
          hw = Slice(s, two, four)  n = ReduceProd(hw)  f = Cast<to=1>(n)
          t = ReduceSum<keepdims=0>(feat, axes)  y = Div(t, f) }""",
        17,
        weights={**INTEGERS, "axes": np.array([2, 3]), "w": (4, 3, 3, 3)},
    )
    check_each_cut(transform, model, [{"x": floats(1, 3, 16, 16)}])
    assert transform(model).session().get_outputs()[0].shape == [1, 4, 8, 8]


def test_a_stale_shape_inside_is_not_believed(transform):
    text = """g (float[2, 6] x) => (int64[2] y) <float[2, 3] a> {
        a = Relu(x)  b = Neg(a)  y = Shape(b) }"""
    check_each_cut(transform, parse(text), [{"x": floats(2, 6)}])


def test_true_declarations_let_the_engine_fuse_what_plain_onnx_runtime_does(kerfd, tmp_path):
    text = """g (float[b, s, 8] x) => (float[b, s, 8] y) <float[b, s, 8] r> {
        k = Shape(x)  flat = Flatten(x)  r = Reshape(flat, k)  a = Add(r, x)
        y = LayerNormalization(a, scale, bias) }"""
    model = parse(text, 17, weights={"scale": (8,), "bias": (8,)})
    onnx_models.transform(model, tmp_path, kerfd).check({"x": floats(2, 3, 8)})
    (optimized,) = (kerfd.store / "parts").iterdir()
    assert b"SkipLayerNormalization" in optimized.read_bytes()


def test_an_output_keeps_the_sizes_that_plain_onnx_runtime_infers(transform):
    text = (
        "g (float[batch, 8] x) => (float[batch, Divy_dim_1] y) { a = MatMul(x, w)  y = Div(a, a) }"
    )
    thin = transform(parse(text, weights={"w": (8, 64)}))
    assert thin.session().get_outputs()[0].shape == ["batch", 64]


def test_a_scalar_may_be_fed_with_a_shape(transform):
    text = "g (float[n, 3] x, float s) => (y) { t = Neg(s)  u = Unsqueeze(t, zero)  y = Mul(x, u) }"
    feeds = [{"x": floats(2, 3), "s": floats(*dims)} for dims in [(1,), (1, 1), (3,)]]
    feeds.append({"x": floats(2, 3), "s": np.array(2, np.float32)})
    check_each_cut(transform, parse(text, weights=INTEGERS), feeds)


def test_a_size_that_is_0_at_run_time_copies_another(transform):
    text = """g (float[n, 6] x, float[m] like) => (y) {
        s = Shape(like)  k = Concat<axis=0>(minus, s)  a = Reshape(x, k)  y = Neg(a) }"""
    feeds = [{"x": floats(2, 6), "like": floats(size)} for size in (0, 2)]
    check_each_cut(
        transform, parse(text, weights={"minus": np.array([-1])}), feeds, "--max-batch", 2
    )


@pytest.mark.parametrize(
    ("dims", "op", "shape"),
    [
        ("1, 1, 10", 'Resize(x, "", scales)', (1, 1, 10)),
        ("n, 3", "Slice(x, minus, end, one, minus)", (2, 3)),
        ("n, 3", "Concat<axis=0>(x, other)", (0, 3)),
        ("n, 3", "ReduceSum(x, minus)", (0, 3)),
        ("n, 3", "ReduceSum<keepdims=0>(x, minus)", (0, 3)),
        (
            "1, 1, 5",
            "MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)",
            (1, 1, 5),
        ),
    ],
)
def test_a_size_on_which_a_kernel_and_inference_disagree_crosses_an_edge(
    dims, op, shape, transform
):
    weights = {
        "minus": np.array([-1]),
        "end": np.array([2**63 - 1]),
        "scales": np.array([1, 1, 0.7], "float32"),
    }
    text = f"g (float[{dims}] x, float[m, k] other) => (y) {{ a = {op}  y = Neg(a) }}"
    feeds = {"x": floats(*shape), "other": floats(2, 5)}
    check_each_cut(transform, parse(text, weights=INTEGERS | weights), [feeds])


def test_a_host_op_gets_the_shapes_that_it_needs_to_open(transform):
    text = """g (float[n, 3, h, w] x) => (float[n, 3, 8, 8] z) {
        s = Shape<end=2>(x)  k = Concat<axis=0>(s, hw)  z = Resize<mode="linear">(x, "", "", k) }"""
    check_each_cut(
        transform, parse(text, 17, weights={"hw": np.array([8, 8])}), [{"x": floats(2, 3, 4, 4)}]
    )


NEWEST_ORT = """
import json, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.register_custom_ops_library(sys.argv[1])
feeds = {"x": np.arange(-3, 3, dtype="float32").reshape(2, 3)}
sessions = [ort.InferenceSession(path, options) for path in sys.argv[2:]]
print(json.dumps([session.run(None, feeds)[0].tolist() for session in sessions]))
"""


def test_an_opset_newer_than_the_engine_costs_only_its_new_ops(transform):
    text = "g (float[n, 3] x) => (float[n, 3] y) { a = Neg(x)  b = CumProd(a, axis)  y = Relu(b) }"
    thin = transform(parse(text, 26, ir=13, weights={"axis": np.array(1)}))
    assert thin.ops == ["Onnxifi", "CumProd", "Onnxifi"]
    assert thin.reasons == {"CumProd": "it needs opset 26, and the backends take none after 25"}
    command = [os.environ["KERF_PYPI_PYTHON"], "-c", NEWEST_ORT, LIBRARY, thin.path, thin.source]
    environment = {**os.environ, "KERF_SERVER": thin.server.address, "ORT_DISABLE_TELEMETRY": "1"}
    actual, expected = json.loads(
        subprocess.check_output(command, env=environment, timeout=PATIENCE)
    )
    assert actual == expected == [[3, 6, 6], [0, 0, 0]]


@pytest.mark.parametrize("opset", [99, 2**40])
def test_an_opset_that_nobody_here_knows_is_named(opset, tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset)
    text = kerf("explain", save(model, tmp_path / "model.onnx"))
    assert f"has opset {opset}, and the backends take none after 25; export it for that" in text


@pytest.mark.parametrize(("name", "first"), [("rows", None), ("m", None), ("n", "n")])
def test_a_results_name_for_a_dimension_reaches_the_outputs_as_in_the_source(
    name, first, transform
):
    text = f"""g (float[n, 3] x, float[m] v) => (float[?, 3] y, float[m] z) <float[{name}, 3] a> {{
        a = Abs(x)  y = Add(a, x)  z = Neg(v) }}"""
    model = parse(text)
    thin = transform(model, "--block", "0-1")
    assert [output.shape for output in thin.session().get_outputs()] == [[first, 3], ["m"]]
    assert plain_session(model).get_outputs()[0].shape == [first, 3]
