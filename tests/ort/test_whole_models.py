"""A model under its id alone, held to plain ONNX Runtime."""

import json
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto, helper

from harness import kerf, run_kerf
from onnx_models import assert_same, deploy, floats, mlp, parse, plain_session, save, transform
from rest_client import Rest, RestError
from rpc_client import Rpc

ROWS = {"x": floats(3, 40)}


def strings(*rows):
    return np.array(rows, object)


def check(server, model, *all_feeds, name="m"):
    for feeds in all_feeds:
        assert_same(Rest(server).run(name, feeds), plain_session(model).run(None, feeds))


def test_one_partition_is_the_whole_model_and_compiles_once(kerfd, tmp_path):
    assert "revision 1 is live" in deploy(mlp(), tmp_path, kerfd, "m").stdout
    check(kerfd, mlp(), ROWS)
    assert_same(Rpc(kerfd).run("m", ROWS), Rpc(kerfd).run("m:0", ROWS))
    assert (kerfd.compiles, len(kerfd.graphs())) == (1, 1)
    assert sorted(path.name for path in tmp_path.glob("*.onnx")) == ["model.onnx"]


def test_a_model_that_is_cut_compiles_whole_only_when_someone_calls_it(kerfd, tmp_path):
    transform(mlp(), tmp_path, kerfd, "--model-id", "m", "--block-op", "Relu").check(ROWS)
    assert (kerfd.compiles, len(kerfd.graphs())) == (2, 2)
    check(kerfd, mlp(), ROWS)
    names = [name for graph in kerfd.graphs() for name in graph["names"]]
    assert sorted(name["position"] for name in names) == [-1, 0, 1]
    # From now on, it is compiled before it is live.
    transform(mlp(1), tmp_path, kerfd, "--model-id", "m", "--block-op", "Relu")
    assert kerfd.compiles == 6
    check(kerfd, mlp(1), ROWS)
    assert kerfd.compiles == 6
    kerf("gc", "--grace", 0, "--server", kerfd.address)
    kerfd.kill()
    kerfd.start()
    check(kerfd, mlp(1), ROWS)
    assert kerfd.compiles == 0


def test_weights_that_only_the_host_needed_are_there(kerfd, tmp_path):
    transform(mlp(), tmp_path, kerfd, "--model-id", "m", "--block", 0)
    check(kerfd, mlp(), ROWS)


def test_a_store_that_a_command_filled_serves_it(tmp_path, configured):
    kerf("transform", save(mlp(), tmp_path / "m.onnx"), "--model-id", "m", "--block", 1)
    (tmp_path / "configured").mkdir()
    (tmp_path / "data/kerf").rename(tmp_path / "configured/store")
    server = configured()
    check(server, mlp(), ROWS)
    assert server.compiles == 0


def test_strings_go_in_and_come_out(kerfd, tmp_path):
    text = """g (string[n, 2] words, float[n, 2] x)
        => (string[n, 2] loud, float[n, 2] y, string[n, 2] same) {
        ids = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "é", ""],
            values_floats = [1.0, 2.0, 3.0]>(words)
        y = Mul(ids, x)
        loud = StringConcat(words, suffix)
        same = Identity(words) }"""
    model = parse(text, opset=20, ir=9, ai_onnx_ml=2)
    model.graph.initializer.append(helper.make_tensor("suffix", TensorProto.STRING, [], [b"!"]))
    deploy(model, tmp_path, kerfd, "m")
    words = strings(["a", "é"], ["", "x" * 70_000])
    check(
        kerfd, model, {"words": words, "x": floats(2, 2)}, {"words": words[:0], "x": floats(0, 2)}
    )
    feeds = {"words": strings(["a\0b", "\0"]), "x": floats(1, 2)}
    assert Rest(kerfd).run("m", feeds, outputs=["loud"])[0].tolist() == [["a\0b!", "\0!"]]
    for bad, message in [
        (
            {"words": strings("a", "b")},
            r"'words' has the shape \[2\], but the model takes \[-1,2\]",
        ),
        ({"words": floats(1, 2)}, "'words' is FP32, but the model takes BYTES"),
        ({"suffix": strings("?")}, "the model has no input 'suffix'"),
    ]:
        with pytest.raises(RestError, match=f"400: .*{message}"):
            Rest(kerfd).run("m", {**feeds, **bad})


def with_a_shape_of_strings(size):
    model = parse(f"g (string[{size}] s) => (string[{size}] t) {{ t = Identity(s) }}")
    return model, {"s": strings(*"a" * size)}


def with_an_initializer_of_strings(count):
    model = parse("g (string[1] s) => (string[1] t) { t = StringConcat(s, end) }", opset=20, ir=9)
    model.graph.initializer.append(
        helper.make_tensor("end", TensorProto.STRING, [], [b"!" * count])
    )
    return model, {"s": strings("a")}


def with_a_default(columns, seed):
    text = f"""g (float[n, 40] x, float[40, {columns}] w) => (float[n, {columns}] y) {{
        y = MatMul(x, w) }}"""
    return parse(text, weights={"w": (40, columns)}, seed=seed), ROWS


@pytest.mark.parametrize(
    "variant",
    [
        with_a_shape_of_strings,
        with_an_initializer_of_strings,
        pytest.param(partial(with_a_default, 1), id="with_a_small_default"),
        pytest.param(partial(with_a_default, 500), id="with_a_large_default"),
    ],
)
def test_a_model_without_an_id_does_not_replace_one_that_differs(variant, shared_kerfd, tmp_path):
    variants = [variant(1), variant(2), variant(1)]
    ids = [transform(model, tmp_path, shared_kerfd).report["model_id"] for model, _ in variants]
    assert ids[0] == ids[2]
    for name, (model, feeds) in zip(ids, variants):
        check(shared_kerfd, model, feeds, name=name)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (b"\1\0\0\0a", "but 1 string"),
        (b"\1\0\0\0a\xff\xff\xff\xffb", "is cut short"),
        (b"\1", "is cut short"),
    ],
)
def test_strings_that_do_not_fill_their_shape_are_refused(raw, message, shared_kerfd, tmp_path):
    deploy(
        parse("g (string[n] s) => (string[n] t) { t = Identity(s) }"),
        tmp_path,
        shared_kerfd,
        "echo",
    )
    inputs = [{"name": "s", "datatype": "BYTES", "shape": [2]}]
    call = Rpc(shared_kerfd).start(
        "ModelInfer", model_name="echo", inputs=inputs, raw_input_contents=[raw]
    )
    assert message in call.exception().details()


def classifier(zip_map):
    last = 'p = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(scores)'
    kind = "seq(map(string, float))" if zip_map else "float[n, 2]"
    text = f"""g (float[n, 2] x) => (string[n] label, {kind} p) {{
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["no", "yes"],
            coefficients = [1.0, -1.0, -1.0, 1.0], intercepts = [0.0, 0.0]>(x)
        {last if zip_map else "p = Identity(scores)"} }}"""
    model = parse(text, ai_onnx_ml=2)
    if zip_map:
        model.graph.output[
            1
        ].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField("shape")
    return model


def test_a_classifier_gives_its_labels(kerfd, tmp_path):
    deploy(classifier(zip_map=False), tmp_path, kerfd, "m")
    check(kerfd, classifier(zip_map=False), {"x": floats(9, 2)})


def test_an_output_that_no_run_can_carry_names_its_op_and_spares_the_others(kerfd, tmp_path):
    model, feeds = classifier(zip_map=True), {"x": floats(9, 2)}
    assert "ZipMap (op 1): 'p' is seq(map" in deploy(model, tmp_path, kerfd, "m").stderr
    expected = plain_session(model).run(["label"], feeds)
    assert_same(Rest(kerfd).run("m", feeds, outputs=["label"]), expected)
    with pytest.raises(RestError, match=r"400: ZipMap \(op 1\).*ask for the other outputs by name"):
        Rest(kerfd).run("m", feeds)


@pytest.mark.parametrize("flags", [(), ("--block", 1)])
def test_inputs_that_nothing_reads_or_that_have_defaults_may_be_left_out(flags, kerfd, tmp_path):
    text = """g (float[n, 40] x, int64[n] unread, float[40, 50] large, float[1] small)
        => (float[n, 50] y) {
        h = MatMul(x, large)  y = Mul(h, small) }"""
    model = parse(text, weights={"large": (40, 50), "small": (1,)})
    deploy(model, tmp_path, kerfd, "m", *flags)
    kerf("gc", "--grace", 0, "--server", kerfd.address)
    feeds = {**ROWS, "unread": np.arange(3)}
    check(kerfd, model, feeds, {**feeds, "large": floats(40, 50)}, {**feeds, "small": floats(1)})
    assert_same(Rest(kerfd).run("m", ROWS), plain_session(model).run(None, feeds))
    config = Rest(kerfd).json("/v2/models/m/config")
    assert {each["name"]: each["optional"] for each in config["input"]} == {
        "x": False,
        "unread": True,
        "large": True,
        "small": True,
    }
    for bad, message in [
        ({}, "input 'x' is missing"),
        ({"X": ROWS["x"]}, "no input 'X'; did you mean 'x'"),
    ]:
        with pytest.raises(RestError, match=f"400: .*{message}"):
            Rest(kerfd).run("m", bad)


def test_outputs_that_are_inputs_weights_or_each_other(kerfd, tmp_path):
    text = """g (float[n, 40] x) => (float[n, 40] x, float[40, 50] w, float[n, 50] y) {
        y = MatMul(x, w) }"""
    model = parse(text, weights={"w": (40, 50)})
    deploy(model, tmp_path, kerfd, "m")
    check(kerfd, model, ROWS)
    assert list(Rest(kerfd).infer("m", ROWS, outputs=["y", "x"])[1]) == ["y", "x"]


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("my.ops.Special(h)", r"Special \(op 1\): its domain 'my.ops' is not known"),
        ("RandomNormalLike(h)", r"RandomNormalLike \(op 1\): it draws random numbers"),
    ],
)
def test_an_op_that_the_service_cannot_run_is_named(op, message, kerfd, tmp_path):
    text = f"g (float[n, 40] x) => (float[n, 40] y) {{ h = Relu(x)  y = {op} }}"
    source, flags = save(parse(text, my_ops=1), tmp_path / "m.onnx"), ["--model-id", "m"]
    refused = run_kerf("transform", source, *flags, "--server", kerfd.address)
    assert refused.returncode == 1
    assert kerfd.graphs() == []
    thin = transform(source, tmp_path, kerfd, *flags)
    with pytest.raises(
        RestError, match=f"400: revision 1 of model 'm' cannot run whole: {message}"
    ):
        Rest(kerfd).run("m", ROWS)
    assert thin.report["whole_obstacle"] in refused.stderr
    assert thin.report["whole_obstacle"] in kerf("models", "--server", kerfd.address)
    assert Rest(kerfd).send("/v2/models/m/ready")[0].status == 400
    assert_same(Rest(kerfd).run("m:0", ROWS), [np.maximum(ROWS["x"], 0)])


def test_bounds_hold_for_the_whole_model(kerfd, tmp_path):
    deploy(mlp(), tmp_path, kerfd, "m", "--max-batch", 2, "--block", 1)
    with pytest.raises(RestError, match=r"400: input 'x' has size 3 .* its bound of 2"):
        Rest(kerfd).run("m", ROWS)


@pytest.mark.parametrize("name", ["a:1", "org/model", "m@2", "é %2F", "a/versions"])
def test_any_id_is_a_name(name, shared_kerfd, tmp_path):
    deploy(mlp(), tmp_path, shared_kerfd, name)
    check(shared_kerfd, mlp(), ROWS, name=name)
    assert "revision 1 is live already" in kerf("promote", name, "--server", shared_kerfd.address)
    kerf("delete", name, "--server", shared_kerfd.address)
    with pytest.raises(RestError, match=r"404: .* is not known"):
        Rest(shared_kerfd).run(name, ROWS)


def test_explain_says_whether_a_server_can_run_a_thin_model(kerfd, configured, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd, "--model-id", "m", "--max-batch", 8, "--block", 1)
    text = kerf("explain", thin.path, "--server", kerfd.address)
    assert f"A thin model with 2 graphs. kerfd at {kerfd.address} can run it." in text
    assert "inputs   x float32[batch<=8,40]" in text
    for graph in kerfd.graphs():
        (name,) = graph["names"]
        assert (
            f"m:{name['position']}, graph {graph['fingerprint'][:16]}, version {name['version']}"
            in text
        )
    assert text.count("state    compiled") == 2

    other = configured()
    assert "cannot run it" in kerf("explain", thin.path, "--server", other.address)
    checked = json.loads(kerf("explain", thin.path, "--json", "--server", other.address))
    assert not checked["runnable"]
    assert {each["fingerprint"] for each in checked["partitions"]} == {
        g["fingerprint"] for g in kerfd.graphs()
    }
    assert all("the store lacks 1 weight" in each["problem"] for each in checked["partitions"])
    assert (other.graphs(), other.compiles) == ([], 0)


def test_explain_names_a_backend_that_the_server_lacks(kerfd, configured, tmp_path):
    thin = transform(mlp(), tmp_path, configured(backends=[{"name": "special"}]))
    assert "backend 'special', which this server does not have" in kerf(
        "explain", thin.path, "--server", kerfd.address
    )


def test_a_thin_model_is_not_transformed_again(kerfd, tmp_path):
    thin = transform(mlp(), tmp_path, kerfd, "--model-id", "m")
    result = run_kerf(
        "transform", thin.path, "-o", tmp_path / "again.onnx", "--server", kerfd.address
    )
    assert (result.returncode, "transform its source" in result.stderr) == (1, True)
    assert not (tmp_path / "again.onnx").exists()
