"""Backends that a configuration narrows, AdjustBatch ops, devices and debug dumps."""

import json
from collections import Counter

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2
from google.protobuf import text_format

from harness import run_kerf
from models import argument, corpus_model, make_model, mlp, op

ROWS = {"x": ["b", 6]}


@pytest.fixture
def config(tmp_path):
    def write(*backends):
        (tmp_path / "config.json").write_text(json.dumps({"backends": backends}))
        return ["--config", tmp_path / "config.json"]

    return write


def partitions(result):
    return [(partition["backend"], partition["ops"]) for partition in result.report["partitions"]]


def onnxifi_ops(net):
    return [op for op in net.op if op.type == "Onnxifi"]


def test_each_op_goes_to_the_first_backend_that_takes_it(config, local):
    model = mlp()
    result = model.transform(*config({"name": "npu", "op_types": ["Relu"]}, {"name": "cpu"}))
    assert partitions(result) == [("cpu", [0]), ("npu", [1])]
    assert [argument(op, "backend_id").i for op in onnxifi_ops(result.net)] == [1, 0]
    model.verify(local, result.net)


def test_a_host_op_has_the_reason_of_every_backend(config):
    flags = config({"name": "a", "dtypes": ["float16"]}, {"name": "b", "op_types": ["FC"]})
    (relu,) = mlp().transform(*flags).report["host_ops"]
    assert relu["reason"] == (
        "backend 'a': it does not take float32; backend 'b': it does not take this op type"
    )


def test_a_graph_that_is_too_large_is_split(config, local):
    ops = [op("FC", [f"h{i}", f"w{i}", "b"], f"h{i + 1}") for i in range(5)]
    weights = {"b": [8], **{f"w{i}": [8, 8] for i in range(4)}, "w4": [8, 8]}
    model = make_model(ops, {"h0": ["b", 8]}, ["h5"], weights)
    result = model.transform(*config({"name": "small", "max_graph_bytes": 2 * 256 + 32}))
    assert [ops for _, ops in partitions(result)] == [[0, 1], [2, 3], [4]]
    model.verify(local, result.net)
    result = model.transform(*config({"name": "tiny", "max_graph_bytes": 100}))
    assert "at most 100 bytes" in result.report["host_ops"][0]["reason"]


def test_a_partition_never_needs_more_than_one_run_can_carry():
    model = make_model([op("Relu", "x", "y")], ROWS, ["y"])
    model.spec["inputs"]["x"]["dims"] = [5, 80_000_000]
    assert "256.0 MiB that one run may have" in model.transform().report["host_ops"][0]["reason"]


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ({"name": "a", "ops": []}, "backend 0: unknown key 'ops'"),
        ({"name": "a", "op_types": []}, "one or more names"),
        ({"name": "a", "dtypes": ["float"]}, "'float' is not a dtype"),
        ({"name": "a", "fixed_shapes": "yes"}, "true or false"),
        ({}, 'needs a "name"'),
    ],
)
def test_a_bad_configuration(config, backend, message):
    result = run_kerf("graphs", *config(backend))
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_a_netdef_payload_is_what_netdef_backends_expect(config):
    (onnxifi,) = onnxifi_ops(mlp().transform(*config({"name": "glow", "payload": "netdef"})).net)
    assert argument(onnxifi, "use_onnx").i == 0
    payload = caffe2_pb2.NetDef.FromString(argument(onnxifi, "onnx_model").s)
    assert [op.type for op in payload.op] == ["FC", "Relu"]
    shapes = {t.name: list(t.dims) for t in argument(payload, "input_shape_info").tensors}
    assert shapes == {"x": [5, 32], "w": [16, 32], "b": [16]}


def test_a_fixed_shape_backend_takes_only_what_is_safe_to_pad(config):
    flags = config({"name": "fixed", "fixed_shapes": True})
    result = corpus_model("batch_mixing").transform(*flags)
    mixers = ["ReduceFrontMean", "MatMul", "Softmax", "MatMul", "Transpose", "Softmax", "Concat"]
    assert result.host_types == mixers
    assert corpus_model("dlrm").transform(*flags).host_types == ["SparseLengthsSum"] * 8


def adjust_batch_ops(net):
    return [(list(op.input), list(op.output)) for op in net.op if op.type == "AdjustBatch"]


def test_adjust_batch_ops_pad_and_cut(host):
    ops = [
        op("Sum", ["x", "z"], "sum"),
        op("Reshape", "sum", ["halves", "old"], shape=[-1, 3]),
        op("Sin", "halves", "waves"),
        op("Relu", "waves", "y"),
        op("Sigmoid", "values", "squashed"),
        op("LengthsSum", ["squashed", "lengths"], "pooled"),
        op("Relu", "w", "fixed"),
    ]
    inputs = {
        **ROWS,
        "z": ["b", 6],
        "values": lambda rng, batch: rng.standard_normal(3 * batch).astype(np.float32),
        "lengths": lambda _, batch: np.full(batch, 3, np.int32),
    }
    model = make_model(ops, inputs, ["y", "pooled", "fixed"], {"w": [2]})
    model.spec["inputs"]["values"]["kinds"] = ["seq"]
    net = model.transform("--adjust-batch", "ops", "--block-op", "Sin").net
    adjusting = adjust_batch_ops(net)
    assert adjusting[:3] == [
        (["x"], ["x_post_adjust_batch", "real_batch_size"]),
        (["z"], ["z_post_adjust_batch"]),
        (["values"], ["values_post_adjust_batch", "values_real_seq_size"]),
    ]
    assert [argument(op, "max_batch_size").i for op in net.op[:3]] == [5, 5, 15]
    assert (["squashed_pre_adjust_batch", "values_real_seq_size"], ["squashed"]) in adjusting
    assert (["waves"], ["waves_post_adjust_batch"]) in adjusting
    assert set(Counter(blob for op in net.op for blob in op.output).values()) == {1}
    model.verify(host, host.emulate_adjust_batch(net))


def test_adjust_batch_ops_find_the_batch_in_a_multiple_of_it(local):
    ops = [
        op("Reshape", "x", ["halves", "old"], shape=[-1, 3]),
        op("Reshape", "halves", ["y", "older"], shape=[-1, 2]),
    ]
    model = make_model(ops, ROWS, ["y"])
    net = model.transform("--adjust-batch", "ops", "--block", "0").net
    assert "Div" in [op.type for op in net.op]
    model.verify(local, local.emulate_adjust_batch(net))


def on(device):
    return {"device_option": caffe2_pb2.DeviceOption(device_id=device)}


def test_ops_of_different_devices_never_share_a_partition(local):
    ops = [op("Relu", "x", "a", **on(1)), op("Tanh", "x", "b", **on(2))]
    model = make_model([*ops, op("Sin", "a", "c", **on(1))], ROWS, ["b", "c"])
    result = model.transform()
    assert [ops for _, ops in partitions(result)] == [[0, 2], [1]]
    assert [op.device_option.device_id for op in result.net.op] == [1, 1, 2, 2]
    model.verify(local, result.net)


def test_devices_go_on_edge_ops_which_come_and_go(local):
    model = mlp()
    plain = model.transform("--model-id", "m")
    model.spec["devices"] = {"x": {"node_name": "front"}, "y": {"node_name": "back"}}
    assert model.transform("--model-id", "m") == plain

    net = model.transform("--keep-edge-ops", "--block", "0-1").net
    assert [op.type for op in net.op] == ["Declare"] * 3 + ["FC", "Relu", "Export"]
    assert (list(net.op[0].output), net.op[0].device_option.node_name) == (["x"], "front")
    assert (list(net.op[-1].input), net.op[-1].device_option.node_name) == (["y"], "back")
    assert (list(net.external_input), list(net.external_output)) == ([], [])
    model.net, model.spec["devices"] = net, {}
    assert model.transform("--model-id", "m") == plain


def test_an_input_that_is_not_on_the_cpu_keeps_its_reader_on_the_host():
    model = mlp()
    model.spec["devices"] = {"x": {"device_type": 1}}
    assert model.transform().report["host_ops"][0]["reason"] == "'x' is not on the CPU"


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({"x": {}}, "the device of 'x' is ambiguous"),
        ({"h": {}, "nope": {}}, "not the net's inputs or outputs: 'h', 'nope'"),
        ({"x": {"gpu": 1}}, "devices: 'x': not a DeviceOption"),
    ],
)
def test_a_bad_device_map(tmp_path, devices, message):
    model = make_model([op("Relu", "x", "h"), op("Sin", "h", "x")], ROWS, ["x"])
    model.spec["devices"] = devices
    result = run_kerf("transform", *model.write(tmp_path), "-o", tmp_path / "out.pb")
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_debug_dumps_are_written_on_the_clients_side(shared_kerfd, tmp_path):
    folder = tmp_path / "new/debug"
    result = mlp().transform("--debug", folder, "--block", "1", server=shared_kerfd)
    dumps = {path.name: path.read_text() for path in folder.iterdir()}
    assert text_format.Parse(dumps.pop("6-net.pbtxt"), caffe2_pb2.NetDef()) == result.net
    lines = {
        "1-ssa.txt": "%y = caffe2::Relu(%h) @1",
        "2-shapes.txt": "%y: float32[batch,16] = caffe2::Relu(%h) @1",
        "3-placement.txt": "FC (op 0): backend 'ort'",
        "4-cut.txt": "Relu (op 1): host: it is on the blocklist",
        "5-partition-0.txt": "%h: float32[batch,16] = Gemm(%x, %w, %b) {transB=1} @0",
    }
    assert dumps.keys() == lines.keys()
    for name, line in lines.items():
        assert line in dumps[name].splitlines()
