"""No edge changes the arithmetic, and every cut has a reason."""

import json

import numpy as np
import pytest

import onnx_models
from harness import kerf
from onnx_models import floats, parse, save

NORM = """g (float16[n, 64] x) => (float16[n, 64] y) {
    a = MatMul(x, w)  p = Mul(a, a)  m = ReduceMean<axes=[1]>(p)  q = Sqrt(m)  y = Div(a, q) }"""
HALVES = {"x": floats(3, 64).astype("float16")}
LARGE = {"w": (50 * floats(64, 64)).astype("float16")}


def test_a_float16_chain_stays_on_one_side(transform):
    thin = transform(parse(NORM, 17, weights=LARGE), "--block-op", "ReduceMean").check(
        HALVES, tolerance=0
    )
    assert np.abs(thin.session().run(None, HALVES)[0]).max() > 1
    assert "in one float16 chain with ReduceMean (op 2)" in thin.reasons["Mul"]


def test_a_float16_chain_waits_whole_for_what_the_host_gives_it(transform):
    text = """g (float16[n, 64] x, float[n, 64] z) => (float16[n, 64] y) {
        a = MatMul(x, w)  p = Mul(a, a)  b = Neg(z)  c = Abs(b)
        d = Cast<to=10>(c)  y = Div(p, d) }"""
    feeds = {**HALVES, "z": 1e4 + floats(3, 64)}
    thin = transform(parse(text, 17, weights=LARGE), "--block-op", "Abs").check(feeds, tolerance=0)
    assert [partition["ops"] for partition in thin.report["partitions"]] == [[2], [0, 1, 4, 5]]


def test_a_chain_goes_to_the_first_backend_that_takes_all_of_it(configured, tmp_path):
    server = configured(
        backends=[{"name": "narrow", "op_types": ["MatMul", "Mul"]}, {"name": "ort"}]
    )
    thin = onnx_models.transform(parse(NORM, 17, weights=LARGE), tmp_path, server).check(
        HALVES, tolerance=0
    )
    assert [partition["backend"] for partition in thin.report["partitions"]] == ["ort"]


def test_casts_from_float16_to_float16_cut_nothing(transform):
    layers = " ".join(
        f"a{i} = MatMul(v{i}, w)  b{i} = Cast<to=10>(a{i})  v{i + 1} = Tanh(b{i})"
        for i in range(12)
    )
    weights = {"w": (floats(64, 64) / 8).astype("float16")}
    model = parse(f"g (float16[n, 64] v0) => (float16[n, 64] v12) {{ {layers} }}", weights=weights)
    assert transform(model).check({"v0": HALVES["x"]}, tolerance=0).ops == ["Onnxifi"]


def quantized_layers(storage, count=3):
    """As ONNX Runtime's quantizer writes them. Layer i's Conv is op 4i + 3."""
    weights = {
        "s": np.float32(0.05),
        "z": np.array(3, storage),
        "ws": np.float32(0.002),
        "wz": np.int8(0),
    }
    text = "q0 = QuantizeLinear(x, s, z)"
    for i in range(count):
        weights[f"w{i}"] = np.random.default_rng(i).integers(-60, 60, (64, 64, 3, 3), "int8")
        text += f"""  d{i} = DequantizeLinear(q{i}, s, z)  f{i} = DequantizeLinear(w{i}, ws, wz)
            c{i} = Conv<pads=[1, 1, 1, 1]>(d{i}, f{i})  q{i + 1} = QuantizeLinear(c{i}, s, z)"""
    text = f"""g (float[n, 64, 16, 16] x) => (float[n, 64, 16, 16] y) {{
        {text}  y = DequantizeLinear(q{count}, s, z) }}"""
    return parse(text, weights={name: np.asarray(value) for name, value in weights.items()})


IMAGES = {"x": floats(4, 64, 16, 16)}


@pytest.mark.parametrize("storage", ["int8", "uint8"])
def test_a_quantized_group_stays_on_one_side_and_its_neighbours_are_offloaded(storage, transform):
    thin = transform(quantized_layers(storage), "--block", 7).check(IMAGES, tolerance=0)
    assert [op["net_pos"] for op in thin.report["host_ops"]] == [5, 6, 7, 8]
    assert "in one quantized group with Conv (op 7)" in thin.reasons["QuantizeLinear"]


@pytest.mark.parametrize("copy", ["Cast<to=1>", "Identity"])
def test_a_normalization_before_a_quantization_stays_whole(copy, transform):
    text = f"""g (float[n, 9, 64] x) => (uint8[n, 9, 64] y) {{
        a = Neg(x)  p = Pow(a, two)  m = ReduceMean<axes=[-1]>(p)  e = Add(m, tiny)  r = Sqrt(e)
        d = Div(a, r)  c = {copy}(d)  s = Mul(c, w)  y, scale, zero = DynamicQuantizeLinear(s) }}"""
    weights = {"two": np.array(2, "float32"), "tiny": np.array(1e-5, "float32"), "w": (64,)}
    thin = transform(parse(text, 17, weights=weights), "--block-op", "Sqrt")
    thin.check({"x": floats(2000, 9, 64)})
    assert [op["net_pos"] for op in thin.report["host_ops"]] == [1, 2, 3, 4, 5, 6, 7]


def test_a_backends_limit_cuts_between_groups_and_is_the_reason(configured, tmp_path):
    server = configured(backends=[{"name": "small", "max_graph_bytes": 40_000}])
    thin = onnx_models.transform(quantized_layers("int8"), tmp_path, server).check(
        IMAGES, tolerance=0
    )
    assert thin.ops == ["Onnxifi"] * 3
    reasons = [partition["cut_reason"] for partition in thin.report["partitions"]]
    assert reasons == ["", *["backend 'small': a graph's weights may have at most 40000 bytes"] * 2]
    assert f"  cut      {reasons[1]}\n" in kerf("explain", thin.source, "--server", server.address)


def test_the_other_reasons_for_a_cut(tmp_path):
    backends = [{"name": "narrow", "op_types": ["Sin"]}, {"name": "ort"}]
    (tmp_path / "config.json").write_text(json.dumps({"backends": backends}))
    model = parse(
        "g (float[2] x) => (float[2] y) { a = Neg(x)  b = Abs(a)  c = Cos(b)  y = Sin(c) }"
    )
    flags = ["--json", "--block", 1, "--config", tmp_path / "config.json"]
    report = json.loads(kerf("explain", save(model, tmp_path / "model.onnx"), *flags))
    assert [partition["cut_reason"] for partition in report["partitions"]] == [
        "",
        "it waits for Abs (op 1), which is on the host: it is on the blocklist",
        "it is on another backend",
    ]


def test_a_corner_of_the_bounds_that_no_request_reaches_cuts_nothing(transform):
    caches = ", ".join(f"float[batch, 8, past_seq, 64] past{i}" for i in range(12))
    presents = ", ".join(f"float[batch, 8, total, 64] present{i}" for i in range(12))
    ops = " ".join(f"present{i} = Concat<axis=2>(past{i}, x)" for i in range(12))
    model = parse(f"g (float[batch, 8, seq, 64] x, {caches}) => ({presents}) {{ {ops} }}")
    feeds = {entry.name: floats(1, 8, 3, 64) for entry in model.graph.input}
    thin = transform(model, "--max-batch", 8, "--max-seq", 8192).check(feeds)
    assert thin.ops == ["Onnxifi"]
    assert "a run with more than 256.0 MiB is refused" in thin.stderr


def test_an_op_on_weights_alone_stays_with_the_host_that_reads_it(transform):
    text = (
        "g (float[n, 40] x) => (float[n, 50] y) { v = Transpose(w)  a = Neg(x)  y = MatMul(a, v) }"
    )
    thin = transform(parse(text, weights={"w": (50, 40)}), "--block", 2).check({"x": floats(2, 40)})
    assert thin.ops == ["Transpose", "Onnxifi", "MatMul"]


def test_a_stale_output_after_a_split_int8_pair_is_corrected_as_in_the_source(transform):
    text = """g (float[n, 3] x) => (float[n, 4] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Abs(d) }"""
    model = parse(text, weights={"s": np.array(0.05, "float32"), "z": np.array(0, "int8")})
    session = transform(model, "--block", 1).check({"x": floats(2, 3)}).session()
    expected = onnx_models.plain_session(model).get_outputs()[0].shape
    assert session.get_outputs()[0].shape == expected != ["n", 4]
