"""A net goes into kerfd as metadata, and stock Caffe2 runs what comes back on shared graphs."""

import re
import subprocess
import sys

import pytest

from harness import PATIENCE, ROOT, Host, HostError, Kerfd, kerf, wait_until
from models import argument, corpus_model, make_model, mlp, op


def names_of(graph):
    return sorted((name["model_id"], name["position"]) for name in graph["names"])


def test_kerfd_starts_with_no_configuration(tmp_path):
    model = mlp()
    with Kerfd(tmp_path / "kerfd", bare=True) as server, Host("remote") as host:
        assert (server.address, server.http) == ("127.0.0.1:7450", "127.0.0.1:7451")
        model.verify(host, model.transform(server=server).net)
        assert server.compiles == 1
    assert len(list((tmp_path / "data/kerf/weights").iterdir())) == 2


def test_resnet50_is_one_graph_for_two_processes_and_two_names(kerfd, remote):
    model = corpus_model("resnet50")
    first = model.transform("--model-id", "first", server=kerfd)
    assert first.types == ["Onnxifi", "Slice"]
    assert kerfd.compiles == 0
    model.verify(remote, first.net)
    assert kerfd.compiles == 1
    uploaded = kerfd.metric("kerf_uploaded_bytes_total")

    second = model.transform("--model-id", "second", server=kerfd)
    with Host("remote") as other:
        other.setenv(KERF_SERVER=kerfd.address)
        model.verify(other, first.net, [1])
        model.verify(other, second.net, [2])
    assert kerfd.compiles == 1
    assert kerfd.metric("kerf_uploaded_bytes_total") == uploaded
    assert [names_of(graph) for graph in kerfd.graphs()] == [[("first", 0), ("second", 0)]]


def test_dlrm_is_one_partition(host):
    model = corpus_model("dlrm")
    result = model.transform()
    assert result.types == ["Onnxifi", "Slice"]
    model.verify(host, result.net)


def test_ops_that_stay_on_the_host_keep_their_positions(host):
    model = corpus_model("dlrm")
    result = model.transform("--block-op", "SparseLengthsSum")
    assert result.types == ["SparseLengthsSum"] * 8 + ["Onnxifi", "Slice"]
    assert [argument(op, "net_pos").i for op in result.net.op[:8]] == list(range(6, 14))
    model.verify(host, result.net)


def test_equal_partitions_share_a_graph_whatever_their_blobs_are_called(kerfd, remote):
    ops = [op("FC", ["in", "kernel", "bias"], "out"), op("Relu", "out", "out")]
    renamed = make_model(ops, {"in": ["b", 32]}, ["out"], {"kernel": [16, 32], "bias": [16]})
    for name, model in {"a": mlp(), "b": renamed}.items():
        model.verify(remote, model.transform("--model-id", name).net)
    assert kerfd.compiles == 1
    table = kerf("graphs", "--server", kerfd.address).splitlines()
    assert re.fullmatch(r"[0-9a-f]{16} +ort +compiled +2.1 KiB +\d +a:0 +[0-9a-f]{16}", table[1])
    assert re.fullmatch(r" +b:0 +[0-9a-f]{16}", table[2])


def test_different_nets_under_one_model_id_keep_their_own_graphs(host):
    models = {"relu": mlp("Relu"), "sigmoid": mlp("Sigmoid")}
    for key, model in models.items():
        model.load(host, model.transform("--model-id", "same").net, key)
    for key, model in models.items():
        model.check(host, 3, key)


def test_two_weight_sets_are_live_together_given_a_weights_version(kerfd, remote):
    models = {"old": mlp(seed=1), "new": mlp(seed=2)}
    for key, model in models.items():
        result = model.transform("--model-id", "m", "--weights-version", key)
        assert result.warnings_beyond_cost == []
        model.load(remote, result.net, key)
    for key, model in models.items():
        model.check(remote, 3, key)
    assert sorted(graph["names"][0]["latest"] for graph in kerfd.graphs()) == [False, True]


def test_new_weights_behind_an_unchanged_net_get_their_own_graph(kerfd, remote):
    result = mlp().transform()
    assert "--weights-version" in result.warnings_beyond_cost[0]
    for seed in (1, 2):
        mlp(seed=seed).verify(remote, result.net)
    assert kerfd.compiles == 2


def test_partitions_that_differ_only_in_weights_keep_their_own_graphs(kerfd, remote):
    ops = [
        op("FC", ["x", "w0", "b0"], "h"),
        op("Sigmoid", "h", "s"),
        op("FC", ["s", "w1", "b1"], "y"),
    ]
    weights = {"w0": [8, 8], "b0": [8], "w1": [8, 8], "b1": [8]}
    model = make_model(ops, {"x": ["b", 8]}, ["y"], weights)
    result = model.transform("--block-op", "Sigmoid", "--model-id", "m")
    positions = [argument(op, "net_pos").s.decode() for op in result.net.op if op.type == "Onnxifi"]
    assert [re.fullmatch(r"(\d)@[0-9a-f]{16}", p).group(1) for p in positions] == ["0", "1"]
    model.verify(remote, result.net)
    assert [names_of(graph) for graph in kerfd.graphs()] == [[("m", 0)], [("m", 1)]]


def test_equal_requests_give_equal_bytes_embedded_or_served(kerfd, remote, tmp_path):
    model = corpus_model("dlrm")
    embedded = model.transform()
    assert not (tmp_path / "data").exists()
    assert re.fullmatch("unnamed_[0-9a-f]{16}", embedded.report["model_id"])
    # Only the server has registered it.
    served = embedded._replace(report={**embedded.report, "revision": 1})
    assert model.transform(server=kerfd) == served
    model.verify(remote, embedded.net, [1])
    assert model.transform(server=kerfd) == served


def test_an_input_beyond_its_bound_is_an_error_that_names_both(host):
    model = mlp()
    model.load(host, model.transform().net)
    for _ in range(2):
        with pytest.raises(HostError, match="'x' has size 6 in dimension 0, beyond its bound of 5"):
            model.check(host, 6)
    model.check(host, 5)


def test_a_weight_that_is_not_as_promised_is_named(host):
    model = mlp()
    net = model.transform().net
    model.weights["w"] = model.weights["w"][:, :31].copy()
    with pytest.raises(HostError, match=r"weight 'w' is float32\[16,31\].* float32\[16,32\]"):
        model.load(host, net)


def test_a_lease_lasts_as_long_as_the_net_and_its_process(kerfd, remote):
    model = mlp()
    net = model.transform().net
    model.load(remote, net)
    with Host("remote") as other:
        other.setenv(KERF_SERVER=kerfd.address)
        model.load(other, net)
        assert kerfd.graphs()[0]["leases"] == 2
    wait_until(lambda: kerfd.metric("kerf_graph_leases") == 1)
    remote.unload("model")
    wait_until(lambda: kerfd.metric("kerf_graph_leases") == 0)


def test_the_demo_runs():
    demo = [sys.executable, str(ROOT / "examples/demo.py")]
    result = subprocess.run(demo, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    assert "kerf_graph_compiles_total 1" in result.stdout
