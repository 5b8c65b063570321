"""Nine ways in which Caffe2's own offload pass goes wrong, at a batch of 2 out of 4."""

import numpy as np
import pytest

from models import argument, make_model, mlp, op

ROWS = {"x": ["b", 6]}
LIST = {
    "ids": lambda rng, batch: rng.integers(9, size=3 * batch),
    "lengths": lambda _, batch: np.full(batch, 3, np.int32),
}


def check(host, ops, inputs, outputs, *flags, weights=None, server=None):
    model = make_model(ops, inputs, outputs, weights, max_batch=4)
    result = model.transform(*flags, server=server)
    model.verify(host, result.net, [2, 4, 1])
    return result


def test_1_the_payload_holds_only_what_onnx_has(host):
    ops = [
        op("SparseLengthsSum", ["table", "ids", "lengths"], "e"),
        op("BatchMatMul", ["e", "w"], "y"),
    ]
    ops[0].arg.add(name="net_pos", i=7)
    result = check(
        host, ops, LIST, ["y"], "--offload-lookups", weights={"table": [9, 2], "w": [2, 3]}
    )
    assert result.host_types == []
    assert b"net_pos" not in argument(result.net.op[0], "onnx_model").s


def test_2_host_ops_see_no_padding(host):
    ops = [
        op("Concat", ["x", "x"], ["stack", "sizes"], axis=1, add_axis=1),
        op("Relu", "x", "r"),
        op("ReduceMean", "stack", "mean", axes=[0]),
        op("Concat", ["r", "x"], ["joined", "joined_sizes"], axis=1),
    ]
    result = check(host, ops, ROWS, ["mean", "joined"], "--block", "2,3")
    assert result.host_types == ["ReduceMean", "Concat"]


def test_3_the_net_needs_no_blob_that_the_source_did_not(host):
    ops = [op("Reshape", "x", ["r", "old"], shape=[-1, 3]), op("Scale", "r", "y", scale=2.0)]
    result = check(host, ops, ROWS, ["y"])
    assert list(result.net.external_input) == ["x"]
    assert list(argument(result.net.op[0], "initializers").strings) == []


def test_4_second_outputs_are_right_if_read_and_gone_if_not(host):
    ops = [
        op("Concat", ["x", "x"], ["joined", "sizes"], axis=1),
        op("Reshape", "joined", ["flat", "old"], shape=[-1]),
        op("Reshape", ["flat", "old"], ["back", "unread"]),
        op("Split", ["back", "sizes"], ["left", "right"], axis=1),
    ]
    result = check(host, ops, ROWS, ["left", "sizes", "old"], "--block", "2,3")
    assert result.types[-3:] == ["GivenTensorIntFill", "Reshape", "Split"]
    unread = check(host, ops[:2], ROWS, ["flat"])
    assert [out["name"] for out in unread.report["partitions"][0]["outputs"]] == ["flat"]


def test_5_twice_the_rows_is_not_taken_for_a_full_batch(narrowed):
    ops = [op("Reshape", "x", ["r", "old"], shape=[-1, 3]), op("Relu", "r", "y")]
    for backend in ("fixed", "netdef"):
        flags = ["--block", "0", "--backend", backend]
        result = check(narrowed.host, ops, ROWS, ["y"], *flags, server=narrowed.server)
        assert result.host_types == ["Reshape"]


def test_6_an_output_has_as_many_rows_as_there_were_indices(host):
    ops = [
        op("SparseLengthsSum", ["table", "ids", "lengths"], "e"),
        op("Gather", ["table", "ids"], "y"),
    ]
    result = check(host, ops, LIST, ["e", "y"], "--block", "0", weights={"table": [9, 2]})
    assert result.host_types == ["SparseLengthsSum"]


@pytest.mark.parametrize(
    "mixer",
    [
        op("Softmax", "r", "y", axis=0),
        op("ReduceFrontMean", "r", "y"),
        op("Concat", ["r", "r"], ["y", "sizes"], axis=0),
    ],
)
def test_7_ops_that_mix_rows_are_never_padded(narrowed, mixer):
    ops = [op("Sigmoid", "x", "r"), mixer]
    result = check(narrowed.host, ops, ROWS, ["y"], "--backend", "fixed", server=narrowed.server)
    (host_op,) = result.report["host_ops"]
    assert (host_op["net_pos"], "mixes rows" in host_op["reason"]) == (1, True)


def test_8_live_nets_with_one_model_id_keep_their_own_graphs(host, tmp_path):
    models = {"relu": mlp("Relu"), "sigmoid": mlp("Sigmoid"), "retrained": mlp("Relu", seed=1)}
    for key, model in models.items():
        flags = ["--model-id", "same", "--weights", model.write_init_net(tmp_path)]
        model.load(host, model.transform(*flags).net, key)
    for key, model in models.items():
        model.check(host, 2, key)


def test_9_inference_goes_on_past_an_lrn_with_two_outputs(host):
    ops = [op("LRN", "x", ["n", "scale"], size=3, alpha=0.1, beta=0.75), op("Relu", "n", "y")]
    assert check(host, ops, {"x": ["b", 5, 2, 2]}, ["y"]).host_types == []
