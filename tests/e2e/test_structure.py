"""Nets whose wiring is the difficulty: each must give Caffe2's own answers."""

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2

from harness import HostError
from models import corpus_model, make_model, op

ROWS = {"x": ["b", 4]}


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
    ops = [op("Relu", "w", "r"), op("EnforceFinite", "r", []), op("Sum", ["r", "r"], "y")]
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


def test_an_op_that_must_work_in_place_still_does(local):
    ops = [
        op("Relu", "x", "t"),
        op("Tanh", "t", "before"),
        op("ScatterAssign", ["t", "first", "row"], "t"),
        op("Sum", ["t", "before"], "y"),
    ]
    model = make_model(ops, ROWS, ["y"], {"first": np.zeros(1, np.int32), "row": [1, 4]})
    result = model.transform()
    assert result.host_types == ["ScatterAssign"]
    model.verify(local, result.net)


def test_a_net_that_declares_nothing_returns_what_nothing_reads(local):
    ops = [op("Relu", "x", "h"), op("Concat", ["h", "x"], ["y", "sizes"]), op("Sin", "h", "z")]
    model = make_model(ops, ROWS, ["y", "z"], declare=False)
    result = model.transform()
    assert [out["name"] for out in result.report["partitions"][0]["outputs"]] == ["y", "z"]
    model.verify(local, result.net)


def test_an_unknown_op_is_untouched_and_a_hint_gets_past_it(local):
    unknown = op("IntegralImage", "h", "t", name="mine", engine="ANY", note="kept")
    model = make_model(
        [op("Relu", "x", "h"), unknown, op("Sin", "t", "y")], {"x": ["b", 1, 2, 2]}, ["y"]
    )
    assert model.transform().host_types == ["IntegralImage", "Sin"]
    model.spec["inputs"]["t"] = {"dims": [5, 1, 3, 3]}
    result = model.transform()
    unknown.arg.add(name="net_pos", i=1)
    assert [op for op in result.net.op if op.type not in ("Onnxifi", "Slice")] == [unknown]
    model.verify(local, result.net)


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("use_then", [False, True])
def test_every_way_through_if_and_while(local, use_then, steps):
    model = corpus_model("control_flow")
    result = model.transform()
    assert len(result.report["partitions"]) == 3
    model.load(local, result.net)
    inputs = {**model.draw_inputs(3), "use_then": np.array([use_then]), "steps": np.array([steps])}
    model.compare(local.run("model", inputs, model.outputs), model.expected(inputs))


@pytest.mark.parametrize("taken", [False, True])
def test_a_branch_may_overwrite_an_outer_blob_with_another_shape(local, taken):
    branch = op("If", "taken", [])
    body = [op("Concat", ["h", "x"], ["wide", "sizes"]), op("Copy", "wide", "h")]
    branch.arg.add(name="then_net", n=caffe2_pb2.NetDef(name="then", op=body))
    ops = [op("Relu", "x", "h"), op("Sin", "h", "before"), branch, op("Tanh", "h", "y")]
    model = make_model(ops, {**ROWS, "taken": lambda *_: np.array([taken])}, ["before", "y"])
    result = model.transform()
    assert result.host_types == ["If"]
    model.verify(local, result.net)


def test_bools_and_scalars_stay_on_one_side_of_the_edge(local):
    ops = [
        op("Relu", "x", "r"),
        op("GT", ["r", "x"], "raised"),
        op("Not", "raised", "kept"),
        op("Where", ["kept", "r", "x"], "y"),
        op("SumElements", "r", "total"),
    ]
    model = make_model(ops, ROWS, ["y", "total"])
    for flags, on_host in [([], []), (["--block-op", "Not"], ["GT", "Not", "Where"])]:
        result = model.transform(*flags)
        assert result.host_types == [*on_host, "SumElements"]
        model.verify(local, result.net)


def random_step(rng, a, b, out):
    """Ops that take and give the shape [batch, 4]."""
    choices = [
        [op(str(rng.choice(["Relu", "Sigmoid", "Tanh"])), a, out)],
        [op("Sum", [a, b], "s"), op("Copy", "s", out)],
        [op("FC", [a, "w", "bias"], "s"), op("Tanh", "s", out)],
        [op("Softmax", a, "s", axis=int(rng.integers(2))), op("Scale", "s", out, scale=2.0)],
        [op("ReduceFrontMean", a, "s"), op("Add", [b, "s"], out, broadcast=1)],
        [op("Concat", [a, b], ["s", "n"], axis=0), op("Split", ["s", "n"], ["v", out], axis=0)],
        [op("Concat", [a, b], ["s", "n"], axis=1), op("Split", ["s", "n"], [out, "v"], axis=1)],
        [
            op("Reshape", a, ["s", "n"], shape=[-1, 2]),
            op("Softmax", "s", "v"),
            op("Reshape", ["v", "n"], [out, "m"]),
        ],
        [op("MatMul", [a, b], "s", trans_b=1), op("MatMul", ["s", a], "v"), op("Tanh", "v", out)],
    ]
    return choices[rng.integers(len(choices))]


def random_net(rng):
    """Few names for many values, so that ops work in place and overwrite what others need."""
    defined = ["x"]
    ops = []
    for _ in range(rng.integers(3, 10)):
        a, b = (str(name) for name in rng.choice(defined, 2))
        out = str(rng.choice(["x", "h", "h_1", "t", "u"]))
        ops += random_step(rng, a, b, out)
        defined = sorted({*defined, out})
    outputs = sorted({out, *(str(name) for name in rng.choice(defined, 2))})
    return make_model(ops, ROWS, outputs, {"w": [4, 4], "bias": [4]})


@pytest.mark.parametrize("seed", range(50))
@pytest.mark.parametrize("backend", ["dynamic", "fixed", "netdef", "adjust-batch"])
def test_random_nets_with_random_blocklists(local, narrowed, backend, seed):
    rng = np.random.default_rng(seed)
    model = random_net(rng)
    flags = [f"--block={i}" for i in range(len(model.net.op)) if rng.random() < 0.3]
    flags += ["--min-ops", rng.choice([1, 1, 2])]
    if backend == "dynamic":
        model.verify(local, model.transform(*flags).net)
    elif backend == "adjust-batch":
        net = model.transform(*flags, "--adjust-batch", "ops").net
        model.verify(local, local.emulate_adjust_batch(net))
    else:
        result = model.transform(*flags, "--backend", backend, server=narrowed.server)
        model.verify(narrowed.host, result.net)
