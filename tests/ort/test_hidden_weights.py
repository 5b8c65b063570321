"""Weights that are no dense initializers: sparse ones, and those in attributes."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

import onnx_models
from harness import kerf, run_kerf
from onnx_models import LIBRARY, assert_same, floats, mlp, parse, plain_session, save
from rpc_client import Rpc

SIDE = 600  # Its dense form takes more than one piece of an upload.


def sparse(name, coordinates=False, index_type="int64"):
    places = np.sort(np.random.default_rng(0).choice(SIDE * SIDE, 900, replace=False))
    indices = np.stack(np.divmod(places, SIDE), 1) if coordinates else places
    tensors = (
        numpy_helper.from_array(floats(900), name),
        numpy_helper.from_array(indices.astype(index_type)),
    )
    return helper.make_sparse_tensor(*tensors, [SIDE, SIDE])


def product():
    return parse(
        f"g (float[n, {SIDE}] x) => (float[n, {SIDE}] y) {{ a = MatMul(x, w)  y = Neg(a) }}"
    )


@pytest.mark.parametrize(
    "form", [{}, {"coordinates": True}, {"coordinates": True, "index_type": "int16"}], ids=str
)
def test_a_sparse_initializer_is_a_weight(form, transform):
    model = product()
    model.graph.sparse_initializer.append(sparse("w", **form))
    feeds = {"x": floats(2, SIDE)}
    thin = transform(model)
    assert_same(thin.session().run(None, feeds), plain_session(model).run(None, feeds))
    (partition,) = thin.report["partitions"]
    assert ([entry["name"] for entry in partition["inputs"]], partition["weight_bytes"]) == (
        ["x"],
        4 * SIDE**2,
    )
    assert thin.path.stat().st_size < 2000
    on_host = transform(model, "--block", 0)
    assert on_host.model.graph.sparse_initializer == model.graph.sparse_initializer
    assert_same(on_host.session().run(None, feeds), plain_session(model).run(None, feeds))


def test_a_sparse_constant_is_a_weight(transform):
    model = product()
    model.graph.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=sparse("values"))
    )
    assert transform(model).check({"x": floats(2, SIDE)}).report["held_weights"] == ["w"]


def test_a_sparse_index_that_is_out_of_range_is_named(tmp_path):
    model = product()
    model.graph.sparse_initializer.append(sparse("w"))
    model.graph.sparse_initializer[0].dims[0] = 5
    result = run_kerf("explain", save(model, tmp_path / "model.onnx"))
    assert (result.returncode, "weight 'w': its index" in result.stderr) == (1, True), result.stderr


def forest(labels, trees=40, depth=6):
    """Complete binary trees over 8 features, and then a Softmax."""
    rng, inner = np.random.default_rng(0), 2**depth - 1
    ids = np.tile(np.arange(2 * inner + 1), trees)
    tree_ids, branches = np.repeat(np.arange(trees), 2 * inner + 1), ids < inner
    leaves = int((~branches).sum())
    kind = "string" if isinstance(labels[0], str) else "int64"
    model = parse(
        f"g (float[n, 8] x) => ({kind}[n] label, float[n, ?] y) {{ y = Softmax(scores) }}",
        ai_onnx_ml=3,
    )
    attributes = {
        f"classlabels_{kind}s": labels,
        "nodes_treeids": tree_ids.tolist(),
        "nodes_nodeids": ids.tolist(),
        "nodes_featureids": rng.integers(0, 8, len(ids)).tolist(),
        "nodes_values": rng.standard_normal(len(ids)).tolist(),
        "nodes_modes": np.where(branches, "BRANCH_LEQ", "LEAF").tolist(),
        "nodes_truenodeids": np.where(branches, 2 * ids + 1, 0).tolist(),
        "nodes_falsenodeids": np.where(branches, 2 * ids + 2, 0).tolist(),
        "class_treeids": tree_ids[~branches].tolist(),
        "class_nodeids": ids[~branches].tolist(),
        "class_ids": rng.integers(0, len(labels), leaves).tolist(),
        "class_weights": rng.random(leaves).tolist(),
    }
    node = helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "scores"], domain="ai.onnx.ml", **attributes
    )
    model.graph.node.insert(0, node)
    return model


ROWS = {"x": floats(50, 8)}


@pytest.mark.parametrize("labels", [[7, 3, 9], ["no", "yes"], ["ash", "birch", "élan"]], ids=str)
def test_a_forest_is_offloaded_with_its_weights(labels, transform):
    thin = transform(forest(labels), "--max-batch", 50).check(ROWS)
    assert thin.ops == ["Onnxifi", "CategoryMapper"][: 1 + isinstance(labels[0], str)]
    size = thin.source.stat().st_size
    assert thin.path.stat().st_size < size / 50
    assert 0.9 * size < thin.report["partitions"][0]["weight_bytes"] < size
    report = json.loads(kerf("explain", thin.source, "--json", "--max-batch", 50))
    assert report["partitions"][0]["weight_bytes"] == thin.report["partitions"][0]["weight_bytes"]
    assert report["explanation"]["offloaded_op_count"] == report["explanation"]["op_count"] == 2


def test_a_forest_on_the_host_is_most_of_the_work(transform):
    thin = transform(forest(["no", "yes"]), "--block", 0).check(ROWS)
    totals = json.loads(kerf("explain", thin.source, "--json", "--block", 0))["explanation"]
    assert totals["offloaded_work"] < totals["work"] / 100


def test_a_forest_outlives_a_restart_and_comes_back_with_a_transform(kerfd, tmp_path):
    model = forest([0, 1, 2])
    thin = onnx_models.transform(model, tmp_path, kerfd, "--model-id", "m")
    kerfd.kill()
    for folder in ("parts", "artifacts"):
        for file in (kerfd.store / folder).iterdir():
            file.unlink()
    kerfd.start()
    thin.check(ROWS)
    kerf("delete", "m", "--server", kerfd.address)
    # A client that knows nothing of attributes has nothing to upload.
    response = Rpc(kerfd).call("Transform", onnx_model=model.SerializeToString(), model_id="m")
    assert (response.pending_id, response.report.held_sha256) == ("", [])
    assert response.onnx_model == thin.path.read_bytes()
    thin.check(ROWS)


def test_add_initializer_reaches_only_the_weights_that_a_thin_model_has(transform, monkeypatch):
    """As docs/onnx.md says."""
    zeros = ort.OrtValue.ortvalue_from_numpy(np.zeros((50, 30), np.float32))
    for flags, is_replaced in [((), False), (("--block", 2), True)]:
        thin = transform(mlp(), *flags)
        monkeypatch.setenv("KERF_SERVER", thin.server.address)
        options = ort.SessionOptions()
        options.register_custom_ops_library(str(LIBRARY))
        options.add_initializer("v", zeros)
        (y,) = ort.InferenceSession(thin.path, options).run(None, {"x": floats(2, 40)})
        assert (not y.any()) == is_replaced
        assert (
            "v" in [tensor.name for tensor in onnx.load(thin.path).graph.initializer]
        ) == is_replaced
