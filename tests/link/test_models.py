"""What a linked model is to stock ONNX Runtime, in the bundled release and the newest."""

import copy
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from harness import BUILD, kerf, run_kerf
from linked_models import (
    KERF,
    RELEASES,
    ROWS,
    assert_runs_as,
    assert_same_run,
    convolutions,
    dense,
    four_bit_layer,
    int8_layer,
    integers,
    link,
    packed_for,
    refusal,
    run_in,
)
from onnx_models import assert_same, floats, mlp, parse, plain_session, save
from test_external_data import external
from test_real_models import LIGHT, minilm, tokens, with_seeded_weights

WIDE = 2048  # A dense model then has 19 MB of weights.


@pytest.mark.parametrize("release", RELEASES)
def test_its_weights_and_their_packed_forms_are_shared_files(release, tmp_path):
    linked = link(dense(width=WIDE), tmp_path / "out")
    assert linked.stderr == ""
    assert linked.path.stat().st_size < 2000
    assert all(part.stat().st_mode & 0o222 == 0 for part in linked.parts.values())
    assert (len(linked.parts), packed_for(linked.model)) == (3, {"MatMul"})
    assert_is_shared(linked, release)


def assert_is_shared(linked, release):
    """A session packs each weight once to find its saved form, and may keep that one buffer."""
    (plain,) = run_in(release, (linked.source, ROWS))
    (ours,) = run_in(release, (linked.path, ROWS))
    assert_same_run(ours, plain)
    assert plain["private_bytes"] > 19e6
    assert ours["private_bytes"] < plain["private_bytes"] - 15e6


def test_from_cpp(tmp_path):
    linked = link(mlp(), tmp_path / "out")
    printed = subprocess.check_output([BUILD / "tests/kerf_cpp_worker", linked.path], env={})
    (expected,) = plain_session(linked.source).run(None, {"x": np.ones((2, 40), "float32")})
    assert_same([np.array(printed.split(), "float32")], [expected.ravel()])


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("portable", [(), ("--portable",)])
def test_all_that_a_caller_sees_is_the_sources(release, portable, tmp_path):
    text = """g (float[batch, 256] x, float[64] bias, int64[2, other] unread)
        => (float[rows, 64] y, float[batch, 256] x, float[64] bias, float[?, ?] vague) {
        a = MatMul(x, w)  y = Add(a, bias)  vague = Relu(y) }"""
    model = parse(text, weights={"w": (256, 64), "bias": (64,)})
    model.doc_string, model.producer_name, model.producer_version = "für alle", "us", "1.2"
    model.domain, model.model_version, model.graph.doc_string = "com.example", 7, "the graph"
    model.graph.input[0].doc_string = "features"
    helper.set_model_props(model, {"labels": "a,b", "kerf.link_note": "the user's own"})
    linked = link(model, tmp_path / "out", *portable)
    feeds = {**ROWS, "unread": np.zeros((2, 1), "int64")}
    linked.check_in(release, feeds)
    linked.check_in(release, {**feeds, "bias": floats(64, seed=9)})

    def frame(whole):
        whole = copy.deepcopy(whole)
        for field in ("node", "initializer", "value_info"):
            whole.graph.ClearField(field)
        return whole

    assert frame(linked.model) == frame(model)


def test_initializers_can_be_frozen(tmp_path):
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("v", 1, [256, 256]))
    open_ = link(model, tmp_path / "open").check()
    assert [it.name for it in plain_session(open_.path).get_overridable_initializers()] == ["v"]
    frozen = link(model, tmp_path / "frozen", "--freeze-initializers")
    assert_runs_as(frozen.path, dense())


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("file", ["model.onnx", "model_quantized.onnx"])
def test_minilm(release, file, tmp_path):
    linked = link(minilm(file), tmp_path / "out")
    assert "LayerNormalization" in linked.ops or "SkipLayerNormalization" in linked.ops
    for feeds in (tokens(1, 16), tokens(3, 40)):
        linked.check_in(release, feeds)


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_a_light_model_of_the_oldest_ir_version(path, tmp_path):
    linked = link(with_seeded_weights(onnx.load(path)), tmp_path / "out")
    assert linked.stderr == ""
    (image,) = plain_session(linked.path).get_inputs()
    linked.check_in("newest", {image.name: floats(*image.shape)}, tolerance=1e-3)
    for file in tmp_path.rglob("*"):
        if file.is_file():
            file.unlink()


def packing_cases():
    def one(op, x, weights, y="float", **opsets):
        text = f"""g ({x} x) => ({y}[] y)
            <float s = {{0.05}}, uint8 z = {{7}}, int8 n = {{0}}> {{ {op} }}"""
        return parse(text, weights=weights, com_microsoft=1, **opsets)

    square, bytes_ = {"w": (256, 256)}, {"w": integers(np.int8, 256, 256)}
    rows, q_rows = "float[3, 256]", "uint8[3, 256]"
    steps = {"x": floats(5, 2, 64)}
    q_feeds = {"x": integers(np.uint8, 3, 256)}
    attention = {"x": floats(2, 5, 64) / 8}
    return {
        "MatMul": (one("y = MatMul(x, w)", rows, square), ROWS),
        "FusedMatMul": (one("a = MatMul(x, w)  y = Mul(a, s)", rows, square), ROWS),
        "Gemm": (one("y = Gemm<transB = 1>(x, w)", rows, square), ROWS),
        "FusedGemm": (one("a = Gemm(x, w)  y = Relu(a)", rows, square), ROWS),
        "DynamicQuantizeMatMul": (int8_layer(), ROWS),
        "MatMulInteger": (one("y = MatMulInteger(x, w, z)", q_rows, bytes_, "int32"), q_feeds),
        "MatMulIntegerToFloat": (
            one("y = com.microsoft.MatMulIntegerToFloat(x, w, s, s, z)", q_rows, bytes_),
            q_feeds,
        ),
        "QLinearMatMul": (
            one(
                "y = QLinearMatMul(x, s, z, w, s, n, big, z)",
                q_rows,
                {**bytes_, "big": np.array(9, "f")},
                "uint8",
            ),
            q_feeds,
        ),
        "QGemm": (one("y = com.microsoft.QGemm(x, s, z, w, s, n)", q_rows, bytes_), q_feeds),
        "LSTM": (
            one(
                "y = LSTM<hidden_size = 32>(x, w, r)",
                "float[5, 2, 64]",
                {"w": (1, 128, 64), "r": (1, 128, 32)},
            ),
            steps,
        ),
        "GRU": (
            one(
                "y = GRU<hidden_size = 32>(x, w, r)",
                "float[5, 2, 64]",
                {"w": (1, 96, 64), "r": (1, 96, 32)},
            ),
            steps,
        ),
        "DynamicQuantizeLSTM": (
            one(
                """y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 32>(
                    x, w, r, "", "", "", "", "", t, o, t, o)""",
                "float[5, 2, 64]",
                {
                    "w": integers(np.int8, 1, 64, 128),
                    "r": integers(np.int8, 1, 32, 128),
                    "t": np.array([0.002], "f"),
                    "o": np.zeros(1, "int8"),
                },
            ),
            steps,
        ),
        "Attention": (
            one(
                "y = com.microsoft.Attention<num_heads = 2>(x, w, b)",
                "float[2, 5, 64]",
                {"w": (64, 192), "b": (192,)},
            ),
            attention,
        ),
        "QAttention": (
            one(
                'y = com.microsoft.QAttention<num_heads = 2>(x, w, b, t, t, "", z, n)',
                "uint8[2, 5, 64]",
                {"w": integers(np.int8, 64, 192), "b": (192,), "t": np.array(0.01, "f")},
            ),
            {"x": integers(np.uint8, 2, 5, 64)},
        ),
        "ConvTranspose": (
            one("y = ConvTranspose(x, w)", "float[1, 32, 6, 6]", {"w": (32, 16, 3, 3)}),
            {"x": floats(1, 32, 6, 6)},
        ),
        "unpacked QLinearConv": (
            one(
                "y = QLinearConv(x, s, z, w, s, n, big, z)",
                "uint8[1, 32, 6, 6]",
                {"w": integers(np.int8, 32, 32, 3, 3), "big": np.array(9, "f")},
                "uint8",
            ),
            {"x": integers(np.uint8, 1, 32, 6, 6)},
        ),
        "unpacked MatMulNBits": (four_bit_layer(), ROWS),
        "unpacked exact MatMulNBits": (four_bit_layer(accuracy_level=0), ROWS),
    }


def test_no_release_misreads_what_the_bundled_one_has_packed(tmp_path):
    jobs = []
    for op, (model, feeds) in packing_cases().items():
        linked = link(model, tmp_path / op)
        assert linked.stderr == ""
        assert packed_for(linked.model) == (set() if op.startswith("unpacked") else {op})
        jobs += [(linked.path, feeds), (linked.source, feeds)]
    for release in RELEASES:
        results = run_in(release, *jobs)
        for ours, plain in zip(results[::2], results[1::2]):
            assert_same_run(ours, plain)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("model", [dense, int8_layer])
def test_a_packed_form_that_the_session_would_not_make_is_never_used(release, model, tmp_path):
    """As another release or CPU would have saved it: other bytes, under another hash."""
    linked = link(model(), tmp_path / "out", "--copy")
    foreign = linked.model
    for tensor in foreign.graph.initializer:
        entries = {entry.key: entry for entry in tensor.external_data}
        if "prepacked_0" not in entries:
            continue
        key, blob = entries["prepacked_0"].value.split("|")
        offset, length, _ = map(int, blob.split(";"))
        part = linked.path.parent / entries["location"].value
        part.chmod(0o644)
        with part.open("r+b") as file:
            file.seek(offset)
            file.write(bytes(length))
        entries["prepacked_0"].value = f"{key}1|{blob}"
    renamed = save(foreign, linked.path.with_name("foreign.onnx"))
    trusting, ours, plain = run_in(
        release, *((it, ROWS) for it in (linked.path, renamed, linked.source))
    )
    assert_same_run(ours, plain)
    # Under its own hash the saved form is what counts, so the test can tell.
    if release == "bundled":
        assert not np.allclose(trusting["outputs"][0], plain["outputs"][0])
    else:
        assert "pre-packed weights" in trusting["error"]


def test_a_fault_of_the_bundled_optimizer_is_not_passed_on(tmp_path):
    text = """g (float[1, 1, 2, 2] x) => (float[1, 1, 3, 3] y)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        padded = Pad(x, pads)  y = MaxPool<kernel_shape = [2, 2]>(padded) }"""
    linked = link(parse(text), tmp_path / "out")
    (y,) = linked.check_in("newest", {"x": -np.ones((1, 1, 2, 2), "float32")})["outputs"]
    assert y.sum() == -1


def test_a_newer_opset_whose_ops_are_the_same_is_optimized(tmp_path):
    text = "g (float[batch, 256] x) => (float[batch, 64] y) { a = Gemm(x, w)  y = Relu(a) }"
    linked = link(parse(text, opset=26, ir=14, weights={"w": (256, 64)}), tmp_path / "out")
    assert (linked.stderr, linked.ops) == ("", ["FusedGemm"])
    linked.check_in("newest")


def test_an_opset_that_kerf_does_not_know_keeps_its_graph_and_shares_its_weights(tmp_path):
    model = dense(width=WIDE, opset=28, ir=14)
    linked = link(model, tmp_path / "out")
    assert "keeps its source's graph" in linked.stderr
    assert "it needs opset 28" in linked.stderr
    assert (linked.model.graph.node, linked.model.opset_import) == (
        model.graph.node,
        model.opset_import,
    )
    assert_is_shared(linked, "newest")
    # The warning is part of what the store has.
    assert "it needs opset 28" in link(model, tmp_path / "again").stderr


def test_an_op_of_a_newer_opset_is_kept(tmp_path):
    text = """g (float[batch, 256] x) => (float[batch, 64] y) <int32 axis = {0}> {
        a = MatMul(x, w)  y = CumProd(a, axis) }"""
    linked = link(parse(text, opset=26, weights={"w": (256, 64)}), tmp_path / "out")
    assert packed_for(linked.model) == {"MatMul"}
    linked.check_in("newest")


def with_the_op_defined(model, path):
    """In place of the library that a worker would register."""
    defined = copy.deepcopy(model)
    defined.functions.append(
        onnx.parser.parse_function(
            """<domain: "com.example", opset_import: ["": 18]>
        Twist (p, q) => (r) { s = Sin(p)  r = Add(s, q) }"""
        )
    )
    return save(defined, path)


UNKNOWN_OPS = {
    "between": "c = com.example.Twist(b, k)",
    "in a branch": """c = If(yes) <
        then_branch = t () => (float[batch, 256] r) { r = com.example.Twist(b, k) },
        else_branch = e () => (float[batch, 256] r2) { r2 = Identity(b) }>""",
    "in a function": "c = com.example.Outer(b, k)",
    "in a row": "m = com.example.Twist(b, x)  c = com.example.Twist(m, k)",
}


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("place", UNKNOWN_OPS)
def test_an_op_of_an_unknown_domain_is_kept(place, declared, tmp_path):
    text = f"""g (float[batch, 256] x) => (float[batch, 64] y) <bool yes = {{1}}> {{
        a = Gemm(x, u)  b = Relu(a)  {UNKNOWN_OPS[place]}  d = Gemm(c, v)  y = Relu(d) }}
        <domain: "com.example", opset_import: ["com.example": 1]>
        Outer (p, q) => (r) {{ r = com.example.Twist(p, q) }}"""
    weights = {"u": floats(256, 256) / 16, "v": (256, 64), "k": (3, 256)}
    model = parse(text, weights=weights, com_example=1)
    if place != "in a function":
        del model.functions[:]
    if declared:
        model.graph.value_info.append(helper.make_tensor_value_info("c", 1, ["batch", 256]))
    linked = link(model, tmp_path / "out")
    assert ("does not declare the type of 'c'" in linked.stderr) != declared
    assert linked.ops.count("FusedGemm") == (2 if declared else 0)
    assert packed_for(linked.model) == {"FusedGemm"}
    assert (linked.model.graph.input, linked.model.graph.output) == (
        model.graph.input,
        model.graph.output,
    )
    assert_runs_as(
        with_the_op_defined(linked.model, linked.path.with_name("defined.onnx")),
        with_the_op_defined(model, tmp_path / "defined.onnx"),
    )


def test_a_model_that_the_bundled_optimizer_breaks_is_kept(tmp_path):
    """Two of a Llama's normalizations, as ONNX Runtime's converter to float16 leaves them."""
    norm = """c# = Cast<to = 10>({})  squares# = Pow(c#, two)
        mean# = ReduceMean<axes = [-1]>(squares#)  padded# = Add(mean#, tiny)  root# = Sqrt(padded#)
        inverse# = Div(one, root#)  unit# = Mul(c#, inverse#)  d# = Cast<to = 10>(unit#)
        y# = Mul(w, d#) """
    first, second = norm.format("x").replace("#", "1"), norm.format("r").replace("#", "2")
    text = f"""g (float16[batch, 256] x) => (float16[batch, 256] y) {{
        {first} r = Relu(y1) {second} y = MatMul(y2, m) }}"""
    weights = {"w": floats(256), "two": np.array(2), "one": np.array(1), "tiny": np.array(1e-3)}
    weights["m"] = floats(256, 256)
    model = parse(text, opset=17, weights={k: v.astype("float16") for k, v in weights.items()})
    linked = link(model, tmp_path / "out")
    assert "cannot open it" in linked.stderr
    linked.check_in("newest", {"x": ROWS["x"].astype("float16")}, 1e-3)


def test_an_op_that_only_a_later_release_has_is_kept(tmp_path):
    text = """g (float[batch, 256] x) => (float[batch, 64] y) {
        a = MatMul(x, w)  y = com.microsoft.Later(a) }"""
    linked = link(parse(text, weights={"w": (256, 64)}, com_microsoft=1), tmp_path / "out")
    assert "Later" in linked.stderr
    assert (linked.ops, len(linked.parts)) == (["MatMul", "Later"], 1)


@pytest.mark.parametrize(("opset", "parts"), [(18, 4), (28, 3)])
def test_weights_in_subgraphs_constants_and_functions_become_parts(opset, parts, tmp_path):
    """But for a function's, where the graph is kept."""
    text = """g (float[batch, 256] x, bool which) => (float[batch, 64] y) {
        k = Constant<value = float[1] {0}>()
        a = MatMul(x, k)  b = local.Layer(a)
        y = If(which) <then_branch = t () => (float[batch, 64] r) { r = MatMul(b, w) },
                       else_branch = e () => (float[batch, 64] r) { r = MatMul(b, w) }> }
        <domain: "local", opset_import: ["": 18]>
        Layer (p) => (r) { c = Constant<value = float[1] {0}>()  r = MatMul(p, c) }"""
    model = parse(text, opset=opset, local=1)
    model.functions[0].opset_import[0].version = opset
    for seed, node in enumerate((model.graph.node[0], model.functions[0].node[0])):
        node.attribute[0].t.CopyFrom(numpy_helper.from_array(floats(256, 256, seed=seed)))
    for seed, branch in enumerate(model.graph.node[-1].attribute):
        branch.g.initializer.append(numpy_helper.from_array(floats(256, 64, seed=seed), "w"))
    linked = link(model, tmp_path / "out")
    assert (linked.stderr == "", len(linked.parts)) == (opset == 18, parts)
    for which in (True, False):
        linked.check_in("newest", {**ROWS, "which": np.array(which)})


def test_a_long_list_of_sizes_stays_where_shape_inference_reads_it(tmp_path):
    names = [f"p{i}" for i in range(600)]
    text = f"g (float[600] x) => (float[1] p599) {{ {', '.join(names)} = Split(x, sizes) }}"
    linked = link(parse(text, weights={"sizes": np.ones(600, "int64")}), tmp_path / "out")
    assert linked.check({"x": floats(600)}).stderr == ""


def test_a_model_has_fewer_parts_than_a_process_may_map(tmp_path):
    sizes = [2048] * 10 + [1024] * 8300
    weights = {f"w{i}": np.full(size, i, "float32") for i, size in enumerate(sizes)}
    text = f"g (float[1] x) => (float[n] y) {{ y = Concat<axis = 0>(x, {', '.join(weights)}) }}"
    linked = link(parse(text, opset=28, weights=weights), tmp_path / "out")
    assert len(linked.parts) == 10
    linked.check_in("newest", {"x": floats(1)})


def test_a_model_over_two_gibibytes(tmp_path):
    rows, width = 530_000, 1024
    model = parse(
        "g (int64[n] i) => (float[n, 64] y) { a = Gather(w, i)  y = MatMul(a, v) }",
        weights={"v": (width, 64)},
    )
    model.graph.initializer.append(external("w", [rows, width], "table"))
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(rows, width))
    feeds = {"i": np.array([0, 300_000, rows - 1])}
    table[feeds["i"]] = floats(3, width)
    table.flush()
    source, out = save(model, tmp_path / "model.onnx"), tmp_path / "out/model.onnx"
    # Through a shell, since a child's peak would start from this process's own.
    watch = (
        '"$@" & while [ -e /proc/$!/exe ]; do grep VmHWM /proc/$!/status; sleep 0.1; done; wait $!'
    )
    command = ["sh", "-c", watch, "sh", KERF, "link", source, "-o", out]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    try:
        assert result.returncode == 0, result.stderr
        assert "warning" not in result.stderr
        peaks = [int(line.split()[1]) for line in result.stdout.splitlines() if "VmHWM" in line]
        assert max(peaks) < 100_000
        assert_runs_as(out, source, feeds)
    finally:
        for path in tmp_path.rglob("*"):
            if path.is_file() and path.stat().st_size > 2**30:
                path.unlink()


def test_equal_sources_give_equal_files_however_they_were_saved(tmp_path, monkeypatch):
    first = link(convolutions(), tmp_path / "first")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another store"))
    onnx.save(convolutions(), tmp_path / "external.onnx", save_as_external_data=True)
    second = link(tmp_path / "external.onnx", tmp_path / "second")
    assert "compiled here" in second.stdout
    assert first.path.read_bytes() == second.path.read_bytes()
    assert first.parts.keys() == second.parts.keys()


def test_a_model_that_is_wrong_is_refused_with_the_cause(tmp_path):
    text = "g (float[2, 256] x) => (float[2, 64] y) { y = MatMul(x, w) }"
    wrong = save(parse(text, weights={"w": (100, 64)}), tmp_path / "wrong.onnx")
    out = tmp_path / "out/model.onnx"
    assert "Incompatible dimensions" in refusal("link", wrong, "-o", out)
    whole = dense().SerializeToString()
    for size in (0, 10, 100_000, len(whole) - 1):
        wrong.write_bytes(whole[:size])
        assert "is not an ONNX model, or it is cut short" in refusal("link", wrong, "-o", out)
    model = dense()
    model.graph.initializer[0].raw_data += b"more"
    assert "but has 262148 bytes" in refusal("link", save(model, wrong), "-o", out)
    assert not out.parent.exists()


def test_the_commands_usage(tmp_path):
    source = save(dense(), tmp_path / "model.onnx")
    out = tmp_path / "out.onnx"
    assert "NET or --model is required" in refusal("link", "-o", out, status=2)
    assert "excludes" in refusal("link", source, "--model", "m", "-o", out, status=2)
    assert "must be named .onnx" in refusal("link", source, "-o", tmp_path / "out")
    assert "would replace the input" in refusal("link", source, "-o", source)


def test_verify_judges_the_linked_model(tmp_path):
    source = save(convolutions(), tmp_path / "model.onnx")
    for flags in [(), ("--portable",)]:
        assert "The outputs agree" in kerf("verify", source, "--link", "--max-batch", 4, *flags)
    # The bundled release folds this Pad wrongly, and the linked model does not.
    text = """g (float[1, 16, 2, 2] x) => (float[1, 16, 3, 3] y)
        <int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
        padded = Pad(x, pads)  y = MaxPool<kernel_shape = [2, 2]>(padded) }"""
    result = run_kerf("verify", save(parse(text), source), "--link")
    assert result.returncode == 1
    assert "the outputs differ" in result.stderr
