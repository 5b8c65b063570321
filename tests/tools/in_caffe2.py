"""kerf.onnxifi_caffe2_net. test_python_package.py runs these in Caffe2's environment."""

import os

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace

import kerf

op = core.CreateOperator
SERVER = os.environ.get("KERF_SERVER")
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _fresh(_isolated, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if SERVER:
        monkeypatch.setenv("KERF_SERVER", SERVER)
    workspace.ResetWorkspace()


def feed(**shapes):
    for name, dims in shapes.items():
        workspace.FeedBlob(name, rng.standard_normal(dims, np.float32))


def dense():
    feed(w=(6, 4), b=(6,), unread=(2,))
    workspace.FeedBlob("shape", np.array([-1, 3]))
    ops = [
        op("FC", ["x", "w", "b"], "h"),
        op("Relu", "h", "h"),
        op("Reshape", ["h", "shape"], ["y", "old"]),
    ]
    return caffe2_pb2.NetDef(name="dense", op=ops, external_output=["y"])


def check(net, source):
    workspace.RunNetOnce(net)
    actual = workspace.FetchBlob("y")
    workspace.RunNetOnce(source)
    assert actual.shape == workspace.FetchBlob("y").shape
    np.testing.assert_allclose(actual, workspace.FetchBlob("y"), atol=1e-5)


def host_ops(net):
    return [
        op.type for op in net.op if any(a.name == "net_pos" and a.HasField("i") for a in op.arg)
    ]


def onnxifi_argument(net, name):
    return next(arg for op in net.op if op.type == "Onnxifi" for arg in op.arg if arg.name == name)


@pytest.mark.parametrize(("rows", "max_batch_size"), [(5, 5), (1, 5), (5, 1)])
def test_the_first_dimension_is_the_batch(rows, max_batch_size):
    source = dense()
    net = kerf.onnxifi_caffe2_net(source, {"x": (rows, 4)}, max_batch_size=max_batch_size)
    assert host_ops(net) == []
    for batch in (1, 3, 5):
        feed(x=(batch, 4))
        check(net, source)


def test_two_weight_sets_are_live_at_once():
    source, nets = dense(), []
    feed(x=(2, 4))
    for _ in range(2):
        feed(w=(6, 4))
        nets.append(kerf.onnxifi_caffe2_net(source, {"x": (2, 4)}))
        workspace.C.create_net(nets[-1].SerializeToString(), False)
        check(nets[-1], source)
        source.name += "_again"


def test_weight_names_leave_the_rest_as_inputs():
    source = dense()
    shapes = {"x": (2, 4), "b": (6,)}
    net = kerf.onnxifi_caffe2_net(source, shapes, 2, weight_names=["w", "shape", "unread"])
    assert b"b" in onnxifi_argument(net, "input_names").strings
    feed(x=(2, 4), b=(6,))
    check(net, source)


def test_block_list_debug_and_bound_shapes(tmp_path):
    source, hints = dense(), caffe2_pb2.TensorBoundShapes()
    hints.shapes.add(name="x").shape.dims.extend([2, 4])
    net = kerf.onnxifi_caffe2_net(source, hints, 2, debug=True, block_list=[1])
    assert host_ops(net) == ["Relu"]
    assert (tmp_path / "kerf_debug/6-net.pbtxt").exists()
    feed(x=(1, 4))
    check(net, source)


def test_use_onnx_chooses_the_payload():
    source = dense()
    net = kerf.onnxifi_caffe2_net(source, {"x": (2, 4)}, use_onnx=False)
    assert onnxifi_argument(net, "use_onnx").i == 0
    feed(x=(2, 4))
    check(net, source)


def test_sparse_inputs_need_not_be_fed_first():
    feed(table=(50, 4))
    source = dense()
    source.op.insert(0, op("SparseLengthsSum", ["table", "ids", "lengths"], "x"))
    net = kerf.onnxifi_caffe2_net(source, {"ids": (20,), "lengths": (3,)}, 3, 20)
    assert host_ops(net) == []
    workspace.FeedBlob("ids", np.array([3, 1, 49]))
    workspace.FeedBlob("lengths", np.array([2, 1], np.int32))
    check(net, source)


def test_a_missing_weight_is_named():
    source = dense()
    source.op[0].input[1] = "absent"
    with pytest.raises(kerf.InvalidArgumentError, match="reads 'absent', which has no shape"):
        kerf.onnxifi_caffe2_net(source, {"x": (2, 4)})
