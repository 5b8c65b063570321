"""Init nets, and weights that the service holds."""

import shutil

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2

from harness import HostError, Kerfd, run_kerf
from models import argument, corpus_model, make_model, mlp, op


def thinned(model, tmp_path, *flags, server=None):
    """Returns the net, and the init net that goes with it."""
    rest = tmp_path / "rest.pb"
    files = ["--weights", model.write_init_net(tmp_path), "--out-weights", rest]
    net = model.transform(*files, *flags, server=server).net
    return net, caffe2_pb2.NetDef.FromString(rest.read_bytes())


def run_on(model, host, net, init_net):
    host.load("model", net, init_net, model.draw_inputs(1))
    for batch in model.batches:
        model.check(host, batch)
    host.unload("model")


def test_an_init_net_gives_the_metadata_and_the_digests(tmp_path, kerfd, remote):
    model = mlp()
    model.spec["weights"] = {}
    result = model.transform("--weights", model.write_init_net(tmp_path), server=kerfd)
    assert (result.host_types, result.warnings_beyond_cost) == ([], [])
    (planned,) = kerfd.graphs()
    model.verify(remote, result.net)
    assert [graph["fingerprint"] for graph in kerfd.graphs()] == [planned["fingerprint"]]


def test_the_host_loads_only_what_its_own_ops_need(tmp_path, kerfd, remote):
    model = corpus_model("dlrm")
    net, init_net = thinned(model, tmp_path, "--block-op", "SparseLengthsSum", server=kerfd)
    assert kerfd.compiles == 1
    tables = [f"emb{i}_w" for i in range(8)]
    assert sorted(op.output[0] for op in init_net.op) == tables
    assert [name for name in net.external_input if name in model.weights] == tables
    assert list(argument(net.op[8], "initializers").strings) == []
    run_on(model, remote, net, init_net)
    assert kerfd.compiles == 1


def test_every_kind_of_fill(tmp_path, kerfd, remote):
    fills = [
        op("GivenTensorFill", [], "w", shape=[2, 3], values=np.arange(6.0)),
        op("ConstantFill", [], "b", shape=[2], value=0.5),
        op("GivenTensorInt64Fill", [], "shape", shape=[2], values=[-1, 1]),
        op("GivenTensorFill", [], "scale", shape=[1], values=[3.0]),
        op("Sqr", "scale", "scale"),
        op("UniformFill", [], "shift", shape=[1], min=1.0, max=1.000001),
        op("ConstantFill", [], "x", shape=[1]),
        op("XavierFill", [], "unused", shape=[4, 4]),
    ]
    ops = [
        op("FC", ["x", "w", "b"], "h"),
        op("Reshape", ["h", "shape"], ["column", "old"]),
        op("Mul", ["column", "scale"], "scaled"),
        op("Add", ["scaled", "shift"], "y"),
    ]
    model = make_model(ops, {"x": ["b", 3]}, ["y"], declare=False)
    model.init_net = caffe2_pb2.NetDef(op=fills)
    net, init_net = thinned(model, tmp_path, server=kerfd)
    assert [op.type for op in net.op] == ["Onnxifi", "Slice"]
    assert [op.output[0] for op in init_net.op] == ["scale", "scale", "shift", "x"]
    run_on(model, remote, net, init_net)


def test_without_a_server_the_weights_go_to_the_default_store(tmp_path, remote):
    model = mlp()
    net, init_net = thinned(model, tmp_path)
    assert list(init_net.op) == []
    with Kerfd(
        tmp_path / "later", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", bare=True
    ) as server:
        remote.setenv(KERF_SERVER=server.address)
        run_on(model, remote, net, init_net)


def test_lost_weights_name_the_command_that_brings_them_back(tmp_path, kerfd, remote, local):
    model = mlp()
    net, init_net = thinned(model, tmp_path, server=kerfd)
    kerfd.stop()
    shutil.rmtree(kerfd.store)
    kerfd.start()
    with pytest.raises(HostError, match=r"lacks weight 'w'.*kerf transform NET --weights INIT_NET"):
        run_on(model, remote, net, init_net)
    with pytest.raises(HostError, match="needs the remote libonnxifi"):
        run_on(model, local, net, init_net)
    assert thinned(model, tmp_path, server=kerfd) == (net, init_net)
    run_on(model, remote, net, init_net)


def test_a_placeholder_for_the_input_is_not_taken_for_a_weight(tmp_path):
    model = mlp()
    model.weights["x"] = np.zeros([1, 32], np.float32)
    model.spec["inputs"] = {}
    result = run_kerf("shapes", *model.write(tmp_path), "--weights", model.write_init_net(tmp_path))
    assert (result.returncode, "name the real inputs" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (op("GivenTensorFill", [], "b", shape=[16], values=[1.0]), "do not fill its shape"),
        (op("ConstantFill", [], "b", shape=[3]), "but not in the spec"),
        (op("FC", ["x", "w", "b"], "y"), "check that it is the init net"),
    ],
)
def test_a_bad_init_net(tmp_path, fill, message):
    model = mlp()
    model.init_net = caffe2_pb2.NetDef(op=[fill])
    result = run_kerf("shapes", *model.write(tmp_path), "--weights", model.write_init_net(tmp_path))
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr
