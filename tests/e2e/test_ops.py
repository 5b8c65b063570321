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
# What kerf adds to give each output its real shape and its name.
AROUND_PARTITIONS = {"Slice", "Reshape", "GivenTensorIntFill", "Copy"}
# A scalar cannot pass from one backend to another, so its op then stays on the host.
MAY_RETURN_SCALARS = {"Moments", "SumElements", "SumSqrElements"} | {
    f"Reduce{how}" for how in ("L1", "L2", "Max", "Mean", "Min", "Sum")
}
RUNS = 'kerf_calls_total{code="OK",method="ModelInfer"}'

for_each_op = pytest.mark.parametrize("kind", sorted(op_cases.CASES))


def model_of(kind):
    return op_cases.model_of(kind, SEEDS)


def offloaded(model, server, *flags):
    """The returned net, in which no op of the source is left for Caffe2 to run."""
    result = model.transform("--offload-lookups", *flags, server=server)
    assert result.report["host_ops"] == []
    in_partitions = {at for partition in result.report["partitions"] for at in partition["ops"]}
    assert in_partitions == set(range(len(model.net.op)))
    assert result.types.count("Onnxifi") == len(result.report["partitions"])
    assert set(result.types) <= AROUND_PARTITIONS | {"Onnxifi"}
    return result.net


def test_every_lowering_has_a_case():
    lowered = re.findall(
        r"^\| (\w+) \| (?:yes|with|on request)", (ROOT / "docs/ops.md").read_text(), re.M
    )
    # Caffe2 1.8 has no Log1p, so NumPy judges it below.
    assert set(lowered) == {*op_cases.CASES, "Log1p"}


@for_each_op
def test_as_onnx(local, shared_kerfd, kind):
    model = model_of(kind)
    model.verify(local, offloaded(model, shared_kerfd))
    shapes = model.shapes("--server", shared_kerfd.address)
    for name, value in model.expected(model.draw_inputs(op_cases.MAX_BATCH)).items():
        assert (shapes[name]["dtype"], shapes[name]["dims"]) == (
            value.dtype.name,
            list(value.shape),
        )


@for_each_op
def test_as_a_netdef_padded_where_that_is_safe(narrowed, kind):
    model = model_of(kind)

    def verify(net):
        runs_before = narrowed.server.metric(RUNS)
        model.verify(narrowed.host, net)
        partitions = sum(op.type == "Onnxifi" for op in net.op)
        assert narrowed.server.metric(RUNS) - runs_before == partitions * len(model.batches)

    if kind not in MAY_RETURN_SCALARS:
        verify(offloaded(model, narrowed.server))
        return
    mixed = model.transform("--offload-lookups", server=narrowed.server)
    assert [op for op in mixed.report["host_ops"] if "returns no scalars" not in op["reason"]] == []
    verify(mixed.net)
    verify(offloaded(model, narrowed.server, "--backend", "netdef"))


@for_each_op
def test_on_an_empty_batch_wherever_caffe2_runs_one(local, expendable, shared_kerfd, kind):
    def in_caffe2(model):
        return expendable.attempt(model.net, model.weights, model.draw_inputs(0), model.outputs)

    def check(model, expected):
        model.load(local, offloaded(model, shared_kerfd))
        assert_same(local.run("model", model.draw_inputs(0), model.outputs), expected)

    model = model_of(kind)
    if (expected := in_caffe2(model)) is not None:
        check(model, expected)
        model.check(local, 1)
        return

    if seeds := [seed for seed in SEEDS if in_caffe2(op_cases.model_of(kind, [seed])) is not None]:
        part = op_cases.model_of(kind, seeds)
        check(part, in_caffe2(part))

    # Where Caffe2 fails or crashes, the backend may fail, but it must go on working.
    model.load(local, offloaded(model, shared_kerfd))
    with contextlib.suppress(HostError):
        local.run("model", model.draw_inputs(0), model.outputs)
    model.check(local, 1)


@pytest.mark.parametrize("shape", [[0, -1], [0, 0, 2, -1], [-1, 0, 2], [0, 24]])
def test_a_zero_in_a_reshape_keeps_that_size(local, shared_kerfd, shape):
    model = make_model([op("Reshape", "x", ["y", "old"], shape=shape)], {"x": ["b", 6, 4]}, ["y"])
    model.verify(local, offloaded(model, shared_kerfd))


def test_activations_of_values_that_are_not_finite(local, shared_kerfd):
    kinds = ["Relu", "ReluN", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Softplus"]
    kinds += ["Sigmoid", "HardSigmoid", "Tanh", "Sign", "Abs", "Log"]
    x = np.array([[np.nan, np.inf, -np.inf, 0, 100, -100, 1e-30, 1]], np.float32)
    model = make_model([op(kind, "x", kind) for kind in kinds], {"x": ["b", 8]}, kinds)
    model.load(local, offloaded(model, shared_kerfd))
    assert_same(local.run("model", {"x": x}, kinds), model.expected({"x": x}))


def test_log1p(local, shared_kerfd):
    x = np.array([[-0.9, 0, 1e-12, 1e-5, 3, 1e6]], np.float32)
    model = make_model([op("Log1p", "x", "y")], {"x": ["b", 6]}, ["y"])
    model.load(local, offloaded(model, shared_kerfd))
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
