"""Each lowering against real Caffe2, over seeded random arguments and shapes."""

import contextlib
import os
import re

import numpy as np
import pytest

import op_cases
from harness import ROOT, HostError
from models import assert_same, make_model, op

# A net holds twelve variants of its op. KERF_SEED draws others.
SEEDS = [12 * int(os.environ.get("KERF_SEED", "0")) + i for i in range(12)]

for_each_op = pytest.mark.parametrize("kind", sorted(op_cases.CASES))


def model_of(kind):
    return op_cases.model_of(kind, SEEDS)


def test_every_lowering_has_a_case():
    lowered = re.findall(
        r"^\| (\w+) \| (?:yes|on request)", (ROOT / "docs/ops.md").read_text(), re.M
    )
    # Caffe2 1.8 has no Log1p, so NumPy judges it below.
    assert set(lowered) == {*op_cases.CASES, "Log1p"}


@for_each_op
def test_as_onnx(local, kind):
    model = model_of(kind)
    result = model.transform("--offload-lookups")
    assert result.report["host_ops"] == []
    model.verify(local, result.net)
    shapes = model.shapes()
    for name, value in model.expected(model.draw_inputs(op_cases.MAX_BATCH)).items():
        assert (shapes[name]["dtype"], shapes[name]["dims"]) == (
            value.dtype.name,
            list(value.shape),
        )


@for_each_op
def test_as_a_netdef_padded_where_that_is_safe(narrowed, kind):
    model = model_of(kind)
    result = model.transform("--offload-lookups", server=narrowed.server)
    model.verify(narrowed.host, result.net)


@for_each_op
def test_on_an_empty_batch_wherever_caffe2_runs_one(local, expendable, kind):
    def in_caffe2(model):
        return expendable.attempt(model.net, model.weights, model.draw_inputs(0), model.outputs)

    seeds = [seed for seed in SEEDS if in_caffe2(op_cases.model_of(kind, [seed])) is not None]
    for model in [op_cases.model_of(kind, seeds)] if seeds else []:
        model.load(local, model.transform("--offload-lookups").net)
        assert_same(local.run("model", model.draw_inputs(0), model.outputs), in_caffe2(model))

    # Where Caffe2 fails or crashes, the backend may fail, but it must go on working.
    model = model_of(kind)
    model.load(local, model.transform("--offload-lookups").net)
    with contextlib.suppress(HostError):
        local.run("model", model.draw_inputs(0), model.outputs)
    model.check(local, 1)


@pytest.mark.parametrize("shape", [[0, -1], [0, 0, 2, -1], [-1, 0, 2], [0, 24]])
def test_a_zero_in_a_reshape_keeps_that_size(local, shape):
    model = make_model([op("Reshape", "x", ["y", "old"], shape=shape)], {"x": ["b", 6, 4]}, ["y"])
    result = model.transform()
    assert result.host_types == []
    model.verify(local, result.net)


def test_activations_of_values_that_are_not_finite(local):
    kinds = ["Relu", "ReluN", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Softplus"]
    kinds += ["Sigmoid", "HardSigmoid", "Tanh", "Sign", "Abs", "Log"]
    x = np.array([[np.nan, np.inf, -np.inf, 0, 100, -100, 1e-30, 1]], np.float32)
    model = make_model([op(kind, "x", kind) for kind in kinds], {"x": ["b", 8]}, kinds)
    model.load(local, model.transform().net)
    assert_same(local.run("model", {"x": x}, kinds), model.expected({"x": x}))


def test_log1p(local):
    x = np.array([[-0.9, 0, 1e-12, 1e-5, 3, 1e6]], np.float32)
    model = make_model([op("Log1p", "x", "y")], {"x": ["b", 6]}, ["y"])
    model.load(local, model.transform().net)
    np.testing.assert_allclose(local.run("model", {"x": x}, ["y"])["y"], np.log1p(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (op("Dropout", "x", ["y", "mask"], is_test=0), "is in training mode"),
        (op("SpatialBN", ["x", "w", "w", "m", "v"], ["y", "m", "v", "a", "b"]), "in training mode"),
        (op("Relu", "x", "y", engine="DNNLOWP"), "its engine 'DNNLOWP'"),
        (op("Scale", "x", "y", scale=2), "argument 'scale' must be a float"),
        (op("Div", ["ints", "ints"], "y"), "is not float32"),
        (op("GaussianFill", "x", "y"), "no lowering"),
    ],
)
def test_what_cannot_give_the_same_answer_stays_on_the_host(operator, reason):
    weights = {"w": [3], "m": [3], "v": [3], "ints": np.ones(3, np.int32)}
    (host_op,) = (
        make_model([operator], {"x": ["b", 3]}, ["y"], weights).transform().report["host_ops"]
    )
    assert reason in host_op["reason"]
