"""Nets whose wiring is the difficulty: each must give Caffe2's own answers."""

import numpy as np
import pytest

from harness import HostError
from models import OWN_CORPUS, corpus_model, make_model, op

ROWS = {"x": ["b", 4]}


@pytest.mark.parametrize("name", sorted(path.name for path in OWN_CORPUS.iterdir()))
def test_generated_nets(host, name):
    model = corpus_model(name)
    model.verify(host, model.transform().net)


def test_outputs_have_their_exact_shapes(host):
    ops = [
        op("Concat", ["x", "x"], ["twice", "twice_sizes"], axis=0),
        op("BatchMatMul", ["x", "x"], "square", trans_b=1),
        op("Flatten", "x", "flat", axis=0),
        op("Relu", "w", "fixed"),
    ]
    outputs = ["twice", "twice_sizes", "square", "flat", "fixed"]
    model = make_model(ops, ROWS, outputs, {"w": [2, 3]})
    result = model.transform()
    assert result.host_types == []
    model.verify(host, result.net, [5, 0, 1, 3])


def test_a_partition_may_read_only_weights(host):
    ops = [op("Relu", "w", "r"), op("EnsureCPUOutput", "r", "m"), op("Sum", ["m", "r"], "y")]
    model = make_model(ops, {}, ["y"], {"w": [2, 3]})
    result = model.transform()
    assert list(result.net.op[0].input) == []
    model.verify(host, result.net, [1])


def test_a_write_through_an_alias_is_seen_by_both_names(local):
    ops = [op("Sigmoid", "x", "a"), op("Alias", "a", "b"), op("Sum", ["a", "x"], "a")]
    model = make_model([*ops, op("Relu", "b", "y")], ROWS, ["y"])
    model.verify(local, model.transform().net)


def test_state_carries_over_from_run_to_run(local):
    model = make_model([op("Sum", ["total", "x"], "total")], {"x": [3]}, [], {"total": [3]})
    result = model.transform()
    assert result.host_types == []
    model.load(local, result.net)
    inputs = model.draw_inputs(1)
    for runs in (1, 2, 3):
        total = local.run("model", inputs, ["total"])["total"]
        np.testing.assert_allclose(total, model.weights["total"] + runs * inputs["x"], atol=1e-5)


def test_a_returned_net_can_be_transformed_again(local):
    model = make_model([op("Relu", "x", "y"), op("Sigmoid", "x", "z")], ROWS, ["y", "z"])
    model.net = model.transform("--block-op", "Sigmoid").net
    again = model.transform()
    assert again.types.count("Onnxifi") == 2
    model.net = make_model([op("Relu", "x", "y"), op("Sigmoid", "x", "z")], ROWS, ["y", "z"]).net
    model.verify(local, again.net)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_is_an_error_as_in_caffe2(host, index):
    inputs = {**ROWS, "ids": lambda *_: np.array([0, index], np.int32)}
    model = make_model([op("BatchGather", ["x", "ids"], "y")], inputs, ["y"])
    model.load(host, model.transform().net)
    with pytest.raises(HostError, match="out of data bounds"):
        host.run("model", model.draw_inputs(2), ["y"])


def random_net(rng):
    """Few names for many values, so that ops work in place and overwrite what others need."""
    names = ["x", "h", "h_1", "t", "u"]
    defined = ["x"]
    ops = []
    for _ in range(rng.integers(4, 16)):
        a, b = (str(name) for name in rng.choice(defined, 2))
        out = str(rng.choice(names))
        kind = rng.choice(["Relu", "Sigmoid", "Sum", "FC", "Softmax"])
        if kind == "Sum" and b != out:
            ops.append(op("Sum", [a, b], out))
        elif kind in ("FC", "Softmax") and a != out:
            ops.append(op(kind, [a, "w", "bias"] if kind == "FC" else [a], out))
        else:
            ops.append(op("Relu" if kind == "Relu" else "Sigmoid", a, out))
        defined = sorted({*defined, out})
    outputs = sorted({out, *(str(name) for name in rng.choice(defined, 2))})
    return make_model(ops, ROWS, outputs, {"w": [4, 4], "bias": [4]})


@pytest.mark.parametrize("seed", range(60))
def test_random_nets_with_random_blocklists(local, seed):
    rng = np.random.default_rng(seed)
    model = random_net(rng)
    blocked = [str(i) for i in range(len(model.net.op)) if rng.random() < 0.35]
    flags = ["--block", ",".join(blocked)] if blocked else []
    result = model.transform(*flags, "--min-ops", rng.choice([1, 1, 2]))
    model.verify(local, result.net, [2, 5])
