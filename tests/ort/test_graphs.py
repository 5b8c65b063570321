"""What an ONNX graph can hold, each transformed and compared with plain ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_models
from harness import Kerfd, kerf, run_kerf
from onnx_models import floats, mlp, parse, plain_session, save


def test_the_interface_is_preserved_and_the_weights_are_gone(transform):
    model = parse(
        """g (float[n, 40] z, float[n, k] unused, float[n, 50] a)
            => (float[n, 50] y, float[n, 40] z, float[rows, 50] b, float[40, 50] w) {
          b = MatMul(z, w)  c = Mul(a, v)  y = Add(b, c) }""",
        weights={"w": (40, 50), "v": (50,)},
    )
    model.graph.input[0].doc_string = model.doc_string = "a note"
    model.graph.output[0].metadata_props.add(key="unit", value="m")
    model.metadata_props.add(key="model_id", value="from/metadata")
    thin = transform(model).check({"z": floats(3, 40), "unused": floats(3, 1), "a": floats(3, 50)})
    result = thin.model
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert (result.metadata_props, result.doc_string) == (model.metadata_props, "a note")
    assert list(result.graph.initializer) == [model.graph.initializer[0]]
    assert thin.report["model_id"] == "from/metadata"
    assert "ai.kerf.Onnxifi" in onnx.printer.to_text(result)


@pytest.mark.parametrize("opset", [7, 11, 12, 13, 21])
def test_an_op_keeps_its_opsets_meaning(opset, transform):
    model = parse("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax<axis=1>(x) }", opset)
    thin = transform(model).check({"x": floats(2, 3, 4)})
    (y,) = thin.session().run(None, {"x": floats(2, 3, 4)})
    assert thin.ops == ["Onnxifi"]
    np.testing.assert_allclose(y.sum(), 8 if opset >= 13 else 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "dims"),
    [("bool", "[2]"), ("float16", "[2]"), ("double", ""), ("int8", "[0, 3]"), ("uint64", "[n]")],
)
def test_these_tensors_cross_an_edge(dtype, dims, transform):
    code = TensorProto.DataType.Value(dtype.upper())
    model = parse(
        f"""g (float{dims} x) => (float{dims} y) {{
          a = Cast<to={code}>(x)  b = Identity(a)  y = Cast<to=1>(b) }}"""
    )
    x = np.full(json.loads(dims.replace("n", "0") or "[]"), 1.5, np.float32)
    thin = transform(model, "--block", 1).check({"x": x})
    assert thin.ops == ["Onnxifi", "Identity", "Onnxifi"]


def test_a_sequence_stays_inside_a_partition_or_on_the_host(transform):
    model = parse(
        """g (float[n, 6] x) => (float[n, 1] y) <int64 i = {2}> {
          a = Relu(x)  s = SplitToSequence<axis=1>(a)  b = SequenceAt(s, i)  y = Neg(b) }"""
    )
    assert transform(model).check({"x": floats(2, 6)}).ops == ["Onnxifi"]
    thin = transform(model, "--block-op", "SequenceAt").check({"x": floats(2, 6)})
    assert thin.ops == ["Onnxifi", "SplitToSequence", "SequenceAt", "Onnxifi"]
    assert "'s' cannot cross a partition's edge: it is seq(" in thin.reasons["SplitToSequence"]


def test_a_bound_is_never_written_as_a_dimension(transform):
    model = parse("g (float[n, 4] x) => (int64[2] y) { a = Relu(x)  y = Shape(a) }")
    thin = transform(model, "--max-batch", 9, "--block-op", "Shape").check({"x": floats(2, 4)})
    assert thin.ops == ["Onnxifi", "Shape"]


def test_dimensions_of_one_name_may_differ_as_they_may_in_plain_ort(transform):
    model = parse("g (float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }")
    transform(model, "--max-batch", 5).check({"a": floats(2), "b": floats(5)})


def test_nodes_out_of_order_and_outputs_left_out(transform):
    model = parse(
        """g (float[n] x) => (float[m] y) {
          y = Add(u, c)  u, "", "", counts = Unique(r)  c = Cast<to=1>(counts)  r = Round(x) }"""
    )
    assert transform(model).check({"x": floats(20)}).ops == ["Onnxifi"]
    thin = transform(model, "--block", 1).check({"x": floats(20)})
    assert [partition["ops"] for partition in thin.report["partitions"]] == [[3], [0, 2]]


def test_constants_go_to_everyone_who_reads_them(transform):
    model = parse(
        """g (float[n, 50] x) => (float[n, 50] y) {
          two = Constant<value_float=2.0>()  a = Mul(x, two)  b = Add(a, big)  c = Div(b, two)
          d = Sub(c, big)  y = Pow(d, two) }"""
    )
    big = helper.make_node("Constant", [], ["big"], value=numpy_helper.from_array(floats(50)))
    model.graph.node.insert(1, big)
    thin = transform(model, "--block-op", "Div").check({"x": floats(3, 50)})
    assert thin.ops == ["Constant", "Onnxifi", "Div", "Onnxifi"]
    assert [partition["ops"] for partition in thin.report["partitions"]] == [[1, 2, 3], [5, 6]]
    assert [partition["weights"] for partition in thin.report["partitions"]] == [["big"], ["big"]]


def test_a_weight_is_dequantized_in_the_partition_that_reads_it(transform):
    model = parse(
        """g (float[n, 8] x) => (float[n, 8] y) <float scale = {0.5}> {
          w = DequantizeLinear(q, scale)  a = Relu(x)  b = Neg(a)  y = MatMul(b, w) }""",
        opset=21,
        ir=10,
    )
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [8, 8], [3, -2] * 32))
    thin = transform(model, "--block-op", "Neg").check({"x": floats(3, 8)}, tolerance=1e-2)
    assert [partition["ops"] for partition in thin.report["partitions"]] == [[1], [0, 3]]
    assert thin.report["partitions"][1]["weight_bytes"] == 32


def test_sparse_and_string_initializers_come_from_the_host(transform):
    model = parse(
        """g (float[4] x) => (float[4] y) {
          a = Add(x, sparse)  b = Cast<to=1>(text)  y = Mul(a, b) }""",
        weights={"text": np.array(["3"], object)},
    )
    values = numpy_helper.from_array(floats(2), "sparse")
    indices = numpy_helper.from_array(np.array([0, 3]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    thin = transform(model)
    onnx_models.assert_same(
        thin.session().run(None, {"x": floats(4)}), plain_session(model).run(None, {"x": floats(4)})
    )
    assert thin.ops == ["Cast", "Onnxifi"]


def test_classical_ml_ops(transform):
    model = parse(
        """g (float[n, 2] x) => (int64[n] label, seq(map(int64, float)) scores) {
          s = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[0.5, 2.0]>(x)
          label, p = ai.onnx.ml.LinearClassifier<classlabels_ints=[4, 7],
              coefficients=[1.0, -1.0, 0.5, 2.0], intercepts=[0.1, 0.2]>(s)
          scores = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 7]>(p) }""",
        ai_onnx_ml=3,
    )
    assert transform(model).check({"x": floats(5, 2)}).ops == ["Onnxifi", "ZipMap"]


def test_contrib_ops_get_their_types_from_the_backend(transform, shapes):
    model = parse(
        """g (float[batch, seq, 32] x) => (float[batch, seq, 32] y) {
          a = com.microsoft.Attention<num_heads=4>(x, w, bias)
          b = com.microsoft.SkipLayerNormalization(a, x, gamma)
          c = com.microsoft.FastGelu(b)
          y = SimplifiedLayerNormalization(c, gamma) }""",
        weights={"w": (32, 96), "bias": (96,), "gamma": (32,)},
        com_microsoft=1,
    )
    flags = ("--max-batch", 4, "--max-seq", 9)
    assert transform(model, *flags).check({"x": floats(2, 5, 32)}).ops == ["Onnxifi"]
    thin = transform(model, *flags, "--block", 1).check({"x": floats(2, 5, 32)})
    assert {shapes(thin.source, *flags)[name]["dims"] == [4, 9, 32] for name in "abcy"} == {True}


def test_an_unknown_domain_stays_and_its_declared_type_carries_on(transform, shapes):
    text = """g (float[n, 4] x) => (float[n, 4] y) DECLARED {
        a = Relu(x)  b = acme.Boost(a)  y = Neg(b) }"""
    thin = transform(parse(text.replace("DECLARED", "<float[n, 4] b>"), acme=1))
    assert thin.ops == ["Onnxifi", "Boost", "Onnxifi"]
    assert thin.reasons == {"Boost": "its domain 'acme' is not known"}
    assert shapes(thin.source, "--max-batch", 6)["y"]["dims"] == [6, 4]
    thin = transform(parse(text.replace("DECLARED", ""), acme=1))
    assert thin.ops == ["Onnxifi", "Boost", "Neg"]
    assert "the type of 'b' is not known: Boost (op 1): its domain" in thin.reasons["Neg"]


FUNCTIONS = """g (float[n, 4] x) => (float[n, 4] y) {
      a = local.Outer<slope=0.3>(x)  b = Abs(a)  y = local.Inner(b) }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Outer <slope> (x) => (y) { a = local.Inner<alpha: float=@slope>(x)  y = Sin(a) }
    <domain: "local", opset_import: ["": 18]>
    Inner <alpha: float=0.7> (x) => (y) { a = Neg(x)  y = LeakyRelu<alpha: float=@alpha>(a) }"""


def test_local_functions_are_offloaded_under_the_position_of_their_call(transform):
    model, feeds = parse(FUNCTIONS, ir=9, local=1), {"x": floats(3, 4)}
    thin = transform(model).check(feeds)
    assert (thin.ops, thin.report["partitions"][0]["ops"]) == (["Onnxifi"], [0, 1, 2])
    for flags in [("--block", 2), ("--block-op", "Inner")]:
        assert transform(model, *flags).check(feeds).ops == ["Onnxifi", "Neg", "LeakyRelu"]
    thin = transform(model, "--block-op", "Sin").check(feeds)
    assert [(op["net_pos"], op["type"]) for op in thin.report["host_ops"]] == [(0, "Sin")]


@pytest.mark.parametrize(
    ("last", "message"), [("Relu", "passes the limit of 1000000 ops"), ("local.F0", "nested more")]
)
def test_functions_that_expand_without_end_are_refused(last, message, tmp_path):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    text = "g (float[1] x) => (float[1] y) { y = local.F0(x) }"
    for i in range(28):
        callee = last if i == 27 else f"local.F{i + 1}"
        text += f" {header} F{i} (x) => (y) {{ a = {callee}(x)  y = {callee}(a) }}"
    result = run_kerf("shapes", save(parse(text, local=1), tmp_path / "model.onnx"))
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


NESTED = """g (float[n, 50] x, bool flag, int64 rounds) => (float[n, 50] y, float[r, n, 50] all) {
      outer = Relu(x)  late = Neg(x)
      y, all = Loop(rounds, "", x) <body = b (int64 i, bool go, float[n, 50] s)
          => (bool on, float[n, 50] next, float[n, 50] each) {
        on = Identity(go)  inner = Sin(s)  each = Identity(s)
        next = If(flag) <
          then_branch = t () => (float[n, 50] p) { q = Add(inner, outer)  p = Mul(q, w) },
          else_branch = e () => (float[n, 50] p) { q = Sub(inner, late)  p = Mul(q, own) }> }> }"""


@pytest.mark.parametrize("block", [(), ("--block", 0), ("--block-op", "Loop")])
def test_control_flow_keeps_what_it_captures(block, transform):
    model = parse(NESTED, weights={"w": (50,)})
    branches = model.graph.node[2].attribute[0].g.node[3].attribute
    branches[1].g.initializer.append(numpy_helper.from_array(floats(50), "own"))
    thin = transform(model, *block).check(
        *[
            {"x": floats(3, 50), "flag": np.array(flag), "rounds": np.array(rounds)}
            for flag, rounds in [(True, 2), (False, 3), (True, 0)]
        ]
    )
    on_host = "Loop" in block
    assert ("Loop" in thin.ops) == on_host
    assert len(thin.report["held_weights"]) == (0 if on_host else 2)


@pytest.mark.parametrize("size", [2, 40, 2000])
def test_a_subgraph_folds_its_constants_into_weights_of_its_own(size, transform):
    model = parse(
        f"""g (float[3, {size}] x, bool flag) => (float[3, m] y) {{
          y = If(flag) <then_branch = t () => (float[3, 2] p) {{
                            dims = Constant<value_ints=[{size}, 2]>()
                            w = ConstantOfShape<value=float[1] {{0.5}}>(dims)  p = MatMul(x, w) }},
                        else_branch = e () => (float[3, m] p) {{ p = Neg(x) }}> }}"""
    )
    feeds = [{"x": floats(3, size), "flag": np.array(flag)} for flag in (True, False)]
    assert transform(model).check(*feeds).ops == ["Onnxifi"]


def test_random_ops_stay_on_the_host_at_any_depth(transform):
    model = parse(
        """g (float[3] x, bool flag) => (float[3] y) { a = Relu(x)
          y = If(flag) <then_branch = t () => (float[3] p) { p = RandomUniformLike(a) },
                        else_branch = e () => (float[3] p) { p = Neg(a) }> }"""
    )
    thin = transform(model).check({"x": floats(3), "flag": np.array(False)})
    assert thin.reasons == {"If": "it runs RandomUniformLike, and it draws random numbers"}


@pytest.mark.parametrize(("ir", "flags"), [(8, ()), (8, ("--freeze-initializers",)), (3, ())])
def test_an_initializer_that_is_also_an_input(ir, flags, transform):
    model = parse(
        "g (float[n, 40] x, float[40, 50] w) => (float[n, 50] y) { y = MatMul(x, w) }",
        opset=8,
        ir=ir,
        weights={"w": (40, 50)},
    )
    thin = transform(model, *flags).check({"x": floats(2, 40)})
    overridable = ir >= 4 and not flags
    assert [value.name for value in thin.model.graph.input] == ["x", "w"][: 1 + overridable]
    assert ("1 initializer of 7.8 KiB, such as 'w'" in thin.stderr) == overridable
    assert thin.report["held_weights"] == ([] if overridable else ["w"])
    if overridable:
        thin.check({"x": floats(2, 40), "w": floats(40, 50)})


def test_equal_partitions_share_a_graph_and_equal_weights_a_file(kerfd, tmp_path):
    renamed = onnx.compose.add_prefix(mlp(), "other/")
    renamed.opset_import.add(domain="ai.onnx.ml", version=3)
    variant = mlp()
    variant.graph.initializer[1].CopyFrom(mlp(seed=1).graph.initializer[1])
    for name, model in [("a", mlp()), ("b", renamed), ("c", variant)]:
        thin = onnx_models.transform(model, tmp_path / name, kerfd, "--model-id", name)
        thin.check({model.graph.input[0].name: floats(2, 40)})
    names = [[name["model_id"] for name in graph["names"]] for graph in kerfd.graphs()]
    assert (names, kerfd.compiles) == ([["a", "b"], ["c"]], 2)
    assert kerfd.metric("kerf_uploaded_bytes_total") == 4 * (40 * 50 + 2 * 50 * 30)


def test_equal_requests_give_equal_bytes_with_or_without_a_server(transform, tmp_path):
    thin = transform(parse(NESTED.replace("own", "w"), weights={"w": (50,)}), "--block", 1)
    kerf("transform", thin.source, "-o", tmp_path / "again.onnx", "--block", 1)
    assert (tmp_path / "again.onnx").read_bytes() == thin.path.read_bytes()


def test_a_fixed_shape_backend_pads_only_independent_rows(tmp_path):
    backends = [{"name": "netdef", "payload": "netdef"}, {"name": "fixed", "fixed_shapes": True}]
    (tmp_path / "config.json").write_text(json.dumps({"backends": backends}))
    model = parse(
        """g (float[n, 40] x) => (float[n, 50] y) {
          a = MatMul(x, w)  b = Softmax<axis=0>(a)  c = Softmax(b)  y = Add(c, a) }""",
        weights={"w": (40, 50)},
    )
    with Kerfd(tmp_path / "kerfd", "--config", tmp_path / "config.json") as server:
        thin = onnx_models.transform(model, tmp_path, server, "--max-batch", 8)
        thin.check({"x": floats(3, 40)}, {"x": floats(8, 40)})
        assert thin.ops == ["Onnxifi", "Softmax", "Onnxifi"]
        assert "padding would change an op that mixes rows" in thin.reasons["Softmax"]
        assert (
            "'x' has no bound" in onnx_models.transform(model, tmp_path, server).reasons["MatMul"]
        )
