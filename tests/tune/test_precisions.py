"""What each precision computes, and what a recipe does to transform, link, verify and explain."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from harness import kerf, run_kerf
from onnx_models import LIBRARY, assert_same, floats, parse, plain_session, save, transform
from rpc_client import Rpc
from tuning import HAS_BF16, HAS_VNNI, INT8, Tuned, cosine, error, layers, rows

# For a recipe to edit.
QUICKLY = ("--backend", "ort")
# The most error of one product, as a share of its largest magnitude.
ERRORS = {INT8: 0.03, "int8-reduced": 0.03, "block8": 0.02, "block4": 0.2}
PRODUCTS = """g (float[batch, 70] x) => (float[batch, 50] a, float[batch, 50] b, float[batch, 50] c,
        float[batch, 50] d, float[batch, 2, 50] e, float[batch, 50] f) {
    a = MatMul(x, w)
    b = Gemm<transB=1, alpha=0.5>(x, v, bias)
    t = Transpose(v)  c = MatMul(x, t)
    d = Gemm(x, t)
    s = Constant<value_ints=[0, 2, 35]>()  r = Reshape(x, s)  e = MatMul(r, u)
    f = Gemm<beta=2.0>(x, w, bias) }"""


def products(opset=18):
    weights = {"w": (70, 50), "v": (50, 70), "u": (35, 50), "bias": (50,)}
    return parse(PRODUCTS, opset, weights=weights)


@pytest.mark.parametrize("precision", ERRORS)
def test_each_form_of_a_product_is_lowered_alike_when_thin_and_linked(precision, tuned):
    model = tuned(products(), {"x": floats(4, 70)}, *QUICKLY).choose(precision)
    thin, linked = model.transform().session(), plain_session(model.link())
    for batch in (1, 5):
        feeds = {"x": floats(batch, 70, seed=batch)}
        actual, expected = thin.run(None, feeds), model.plain.run(None, feeds)
        errors = list(map(error, actual, expected))
        assert all(1e-4 < each < ERRORS[precision] for each in errors[:-1]), errors
        assert errors[-1] < 1e-5  # No lower form has a beta.
        assert_same(linked.run(None, feeds), actual)
    assert thin.run(["a"], {"x": floats(0, 70)})[0].shape == (0, 50)


def test_an_op_that_is_left_exact_keeps_its_answers(tuned):
    model = tuned(products(), {"x": floats(4, 70)}, *QUICKLY).choose("block4", exact=["v"])
    feeds = {"x": floats(3, 70)}
    for session in (model.transform().session(), plain_session(model.link())):
        errors = map(error, session.run(None, feeds), model.plain.run(None, feeds))
        assert [each > 1e-5 for each in errors] == [True, False, False, False, True, False]
    assert "tuned    block4, with 1 of 3 weights exact" in model.run("explain").stdout


@pytest.mark.parametrize("precision", ["int8-reduced", "block4"])
def test_zeros_and_weights_that_are_not_finite(precision, tuned):
    sparse, infinite = floats(64, 64), floats(64, 64)
    sparse[:, :8], sparse[:, 8:16], infinite[0, 0] = 0, 1e-44, np.inf
    text = """g (float[n, 64] h0) => (float[n, 64] a, float[n, 64] b) {
        a = MatMul(h0, sparse)  b = MatMul(h0, infinite) }"""
    model = tuned(parse(text, weights={"sparse": sparse, "infinite": infinite}), rows(4), *QUICKLY)
    (a, b), expected = (
        session.run(None, rows(3))
        for session in (model.choose(precision).transform().session(), model.plain)
    )
    assert np.abs(a[:, :16]).max() < 1e-30
    assert error(a, expected[0]) < ERRORS[precision]
    assert_same([b], expected[1:])


@pytest.mark.parametrize("pooling", ["ReduceSum", "ReduceMean", "ReduceMax"])
def test_tables_get_8_bit_rows(pooling, tuned):
    text = f"""g (int64[batch, 5] ids) => (float[batch, 24] a, float[batch, 24] b) {{
        axes = Constant<value_ints=[1]>()
        u = Gather(users, ids)  a = {pooling}<keepdims=0>(u, axes)
        i = Gather(items, ids)  b = {pooling}<keepdims=0>(i, axes) }}"""
    feeds = {"ids": np.random.default_rng(0).integers(-300, 300, (6, 5))}
    source = parse(text, weights={"users": (300, 24), "items": (300, 24)})
    model = tuned(source, feeds, "--tolerance", 0.1)
    assert "ort rows8" in model.candidates
    model.choose("rows8", exact=["users"])
    assert "add --kernels" in model.run("link", "-o", model.folder / "x.onnx").stderr
    options = ort.SessionOptions()
    options.register_custom_ops_library(str(LIBRARY))
    for session in (
        model.transform().session(),
        ort.InferenceSession(model.link("--kernels"), options),
    ):
        exact, lowered = map(error, session.run(None, feeds), model.plain.run(None, feeds))
        assert exact < 1e-6 < 1e-4 < lowered < 0.01
    assert 300 * (24 + 8) in [
        path.stat().st_size for path in model.folder.glob("linked/kerf-parts/*")
    ]


def test_a_tuned_model_says_so_and_has_a_graph_of_its_own(kerfd, tmp_path):
    model = Tuned(layers(), rows(4), tmp_path, kerfd, *QUICKLY).choose("block8")
    exact = transform(model.source, tmp_path, kerfd, "--model-id", "m")
    thin = model.transform("--model-id", "m")
    assert thin.report["partitions"][0]["changed"] == ["precision"]
    graphs = {graph["precision"]: graph for graph in kerfd.graphs()}
    assert graphs["float32"]["graph_id"] != graphs["block8"]["graph_id"]
    assert f"{graphs['block8']['fingerprint'][:16]} is tuned to block8" in kerf(
        "graphs", "--server", kerfd.address
    )
    assert Rpc(kerfd).call("ModelMetadata", name="m:0").properties == {"precision": "block8"}
    for session in (thin.session(), plain_session(model.link())):
        assert session.get_modelmeta().custom_metadata_map["kerf.tuned"] == "ort block8"
    assert "kerf.tuned" not in exact.session().get_modelmeta().custom_metadata_map
    before = thin.session().run(None, rows())
    kerfd.stop()
    kerfd.start()
    exact.check(rows())
    assert_same(thin.session().run(None, rows()), before, tolerance=0)
    assert kerfd.compiles == 0


def test_a_tuned_thin_model_links_as_its_exact_source(tuned):
    model = tuned(layers(), rows(4), *QUICKLY).choose("block4")
    out = model.folder / "linked.onnx"
    result = run_kerf("link", model.transform().path, "-o", out, "--server", model.server.address)
    assert "links as its exact source" in result.stderr
    assert_same(plain_session(out).run(None, rows()), model.plain.run(None, rows()))


def test_variants_share_their_derived_weights(kerfd, tmp_path):
    parts = []
    for name, weights in [("a", {}), ("b", {"w3": floats(128, 128)})]:
        model = Tuned(layers(4, 128, **weights), rows(4, 128), tmp_path / name, kerfd, *QUICKLY)
        model.choose("int8-reduced").transform()
        parts.append(set(kerfd.store.rglob("parts/*")))
    # The model, and the levels of each weight. Scales of this size stay in the model.
    assert (len(parts[0]), len(parts[1] - parts[0])) == (5, 2)


def test_only_dynamic_int8_keeps_requests_apart(tuned):
    model = tuned(layers(), rows(4), *QUICKLY)
    (partition,) = model.choose("int8-reduced").transform().report["partitions"]
    assert not partition["batchable"]
    assert "dynamic int8" in partition["batch_hazard"]
    feeds = {"h0": floats(3, 64) * np.array([[1], [1000], [0.001]], "f")}
    for precision in ("block8", "block4"):
        thin = model.choose(precision).transform()
        assert thin.report["partitions"][0]["batchable"]
        (together,) = thin.session().run(None, feeds)
        for row, expected in zip(feeds["h0"], together):
            assert_same(thin.session().run(None, {"h0": row[None]}), [expected[None]])


@pytest.mark.parametrize(
    ("engine", "precision", "is_there", "needs"),
    [
        ("ort", "int8", HAS_VNNI, "a CPU with VNNI"),
        ("openvino", "bf16", HAS_BF16, "a CPU with AVX-512 BF16"),
        ("ort", "bf16", False, "needs OpenVINO"),
        ("openvino", "block8", False, "needs ONNX Runtime"),
        ("gpu", "float32", False, "needs the engine 'gpu'"),
    ],
)
def test_a_server_has_what_a_recipe_needs_or_says_so(engine, precision, is_there, needs, tuned):
    model = tuned(layers(), rows(4), *QUICKLY).choose(precision, engine, exact=["w0"])
    if is_there:
        (answer,) = model.transform().session().run(None, rows())
        assert 0.999 < cosine(answer, *model.plain.run(None, rows())) < 1 - 1e-8
    else:
        result = model.run(
            "transform", "-o", model.folder / "t.onnx", "--server", model.server.address
        )
        assert result.returncode == 1
        assert needs in result.stderr


@pytest.mark.filterwarnings("ignore:Ignoring unknown external data key")
def test_a_linked_int8_model_fails_where_its_sums_would_saturate(tuned):
    model = tuned(layers(), rows(4), *QUICKLY).choose("int8-reduced")
    # The guard goes by the metadata, so any CPU can link a model that has one.
    claiming = onnx.load(model.link("--copy"))
    (entry,) = claiming.metadata_props
    entry.value = "ort int8"
    out = model.folder / "guarded/model.onnx"
    kerf("link", save(claiming, model.folder / "claiming.onnx"), "-o", out)
    for optimize in (True, False):
        if HAS_VNNI:
            assert plain_session(out, optimize).run(None, rows())[0].shape == (32, 64)
        else:
            with pytest.raises(Exception, match="link it again"):
                plain_session(out, optimize).run(None, rows())


def test_a_linked_model_cannot_hold_another_engine(tuned):
    model = tuned(layers(), rows(4), *QUICKLY).choose("float32", "openvino")
    assert model.transform().check(rows()).report["partitions"][0]["backend"] == "openvino"
    assert "tune it with --link" in model.run("link", "-o", model.folder / "x.onnx").stderr


def test_verify_judges_by_the_recipes_limit(tuned):
    model = tuned(layers(), rows(4), "--min-cosine", 0.999, *QUICKLY)
    for flags in [(), ("--link",)]:
        result = model.choose("block8").run("verify", *flags)
        assert (result.returncode, "cosine 0.9999" in result.stdout) == (0, True), result
        result = model.choose("block4").run("verify", *flags)
        assert (result.returncode, "less than 0.999" in result.stdout) == (1, True), result
    assert model.choose("block8").run("verify", "--tolerance", 1e-5).returncode == 1


@pytest.mark.parametrize("command", ["transform", "link", "verify", "explain"])
def test_a_recipe_is_refused_for_other_weights(command, tuned):
    model = tuned(layers(), rows(4), *QUICKLY)
    save(layers(seed=1), model.source)
    out = ["-o", model.folder / "out.onnx"] * (command in ("transform", "link"))
    assert "was made for another model" in model.run(command, *out).stderr


def test_a_recipe_suits_other_bounds_and_files_but_no_other_cut(tuned):
    model = tuned(layers(), rows(4), *QUICKLY).choose("block8")
    onnx.save(layers(), model.source, save_as_external_data=True, size_threshold=0)
    text = "\ufeff// For the ranker.\n" + json.dumps(model.recipe, indent=1)
    model.path.write_bytes(text.replace("\n", "\r\n").encode())
    assert model.transform("--max-batch", 7).report["partitions"][0]["precision"] == "block8"
    assert "made for other partitions" in model.run("explain", "--block", 3).stderr
    assert "would replace the input" in model.run("explain", "--html", model.path).stderr


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda r: r.update(version=2), "it has version 2, and this kerf reads versions up to 1"),
        (lambda r: r.pop("version"), "it is not a recipe"),
        (lambda r: r.update(partitions=[]), '"partitions" must be a list of one or more'),
        (lambda r: r.update(limit={"min_cosine": 2}), "must be a number from 0 to 1"),
        (lambda r: r["partitions"][0].update(precision="blok8"), "did you mean 'block8'"),
        (lambda r: r["partitions"][0].update(engin="ort"), "partition 0: unknown key 'engin'"),
        (lambda r: r["partitions"][0].update(exact=[{"weight": "w9"}]), "leaves 'w9' exact"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(edit, message, tuned):
    model = tuned(layers(), rows(4), *QUICKLY)
    edit(model.recipe)
    model.path.write_text(json.dumps(model.recipe))
    result = model.run("explain")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_recipe_of_version_1_keeps_working(shared_kerfd, tmp_path):
    weight = (np.arange(64 * 64, dtype="f").reshape(64, 64) % 7 - 3) / 16
    recipe = {
        "version": 1,
        "model_sha256": "f62758b0a763753a02726be445f988be5578ab4f44843622bb611adee589146c",
        "limit": {"min_cosine": 0.99},
        "partitions": [
            {"cut": "83b97b859aa5f81b", "engine": "ort", "precision": "block8", "exact": []}
        ],
    }
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    thin = transform(
        layers(1, w0=weight), tmp_path, shared_kerfd, "--recipe", tmp_path / "recipe.json"
    )
    assert thin.check(rows(), tolerance=0.05).report["partitions"][0]["precision"] == "block8"
