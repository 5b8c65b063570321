"""The limits of memory count what is really taken."""

import numpy as np
import onnx
import pytest

from faults import megabytes
from onnx_models import floats, parse, transform


def forest(seed, trees=150, depth=9):
    """Its trees are attributes, which the engine parses into several times their size."""
    rng, size = np.random.default_rng(seed), 2**depth - 1
    ids = np.tile(np.arange(size), trees)
    tree_ids, is_leaf = np.repeat(np.arange(trees), size), ids >= size // 2
    node = onnx.helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree_ids.tolist(),
        nodes_nodeids=ids.tolist(),
        nodes_featureids=rng.integers(0, 8, ids.size).tolist(),
        nodes_values=rng.standard_normal(ids.size).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * ids + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * ids + 2).tolist(),
        target_treeids=tree_ids[is_leaf].tolist(),
        target_nodeids=ids[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=rng.standard_normal(is_leaf.sum()).tolist(),
    )
    model = parse("g (float[n, 8] x) => (float[n, 1] y) { y = Identity(x) }", ai_onnx_ml=3)
    model.graph.node[0].CopyFrom(node)
    return model


def test_a_graph_counts_with_the_memory_that_it_takes(kerfd, configured, tmp_path):
    transform(forest(0, trees=1), tmp_path, kerfd)
    counted, taken = kerfd.metric("kerf_resident_bytes"), megabytes(kerfd, "RssAnon", "runner")
    thin = transform(forest(1), tmp_path, kerfd).check({"x": floats(3, 8)})
    counted = kerfd.metric("kerf_resident_bytes") - counted
    taken = (megabytes(kerfd, "RssAnon", "runner") - taken) * 1e6
    assert thin.ops == ["Onnxifi"]
    assert taken > 2 * thin.source.stat().st_size
    assert 0.7 * taken < counted < 2 * taken

    server = configured(limits={"graph_memory_bytes": int(1.5 * counted)})
    session = transform(forest(1), tmp_path / "1", server).session()
    peak = megabytes(server, "VmHWM", "runner")
    with pytest.raises(AssertionError, match=r"limits\.graph_memory_bytes"):
        transform(forest(2), tmp_path / "2", server)
    assert megabytes(server, "VmHWM", "runner") == peak, "it was loaded before it was refused"
    session.run(None, {"x": floats(3, 8)})


def test_a_run_is_stopped_for_memory_that_the_engine_takes_on_its_own(configured, tmp_path):
    text = """g (int64 n) => (float y) <float zero = {0}> {
        last, all = Loop(n, "", zero) <body = b (int64 i, bool go, float s) =>
            (bool on, float t, float u) { on = Identity(go)  t = Cos(s)  u = Identity(t) }>
        y = ReduceSum<keepdims=0>(all) }"""
    server = configured(limits={"run_memory_bytes": 4_000_000})
    thin = transform(parse(text), tmp_path, server).check({"n": np.array(100)})
    before = megabytes(server, "VmHWM")
    with pytest.raises(Exception, match=r"limits\.run_memory_bytes"):
        thin.session().run(None, {"n": np.array(500_000)})
    assert megabytes(server, "VmHWM") - before < 60
    thin.check({"n": np.array(100)})
