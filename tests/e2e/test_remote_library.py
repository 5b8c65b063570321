"""The library inside Caffe2: threads, forks, and a server that comes and goes."""

import json
import re
import shutil
import signal
import subprocess
import threading

import pytest

from certificates import Authority
from harness import BUILD, HostError, Kerfd
from models import argument, assert_same, make_model, mlp, op

LIBRARY = BUILD / "lib/kerf/remote/libonnxifi.so"


def readelf(*flags):
    return subprocess.check_output(["readelf", "--wide", *flags, str(LIBRARY)], text=True)


def test_it_brings_no_grpc_protobuf_or_cxx_library_and_exports_only_onnxifi():
    needed = re.findall(r"NEEDED.*\[(.*)\]", readelf("--dynamic"))
    assert "libc.so.6" in needed
    assert [
        name for name in needed if re.search(r"grpc|protobuf|absl|stdc|nghttp|ssl|crypto", name)
    ] == []
    exported = re.findall(r"(?:GLOBAL|WEAK|UNIQUE) +DEFAULT +\d+ (\S+)", readelf("--dyn-syms"))
    assert len(exported) == 16
    assert all(name.startswith("onnx") for name in exported)


def test_threads_share_one_graph_and_get_their_own_answers(host):
    # Large enough for the calls to interleave on the connection.
    model = make_model([op("Relu", "x", "y")], {"x": ["b", 100_000]}, ["y"])
    net = model.transform().net
    inputs = {batch: model.draw_inputs(batch) for batch in range(1, 6)}
    for key in inputs:
        model.load(host, net, key)
    for key, results in host.run_concurrently(inputs, ["y"], 10).items():
        expected = model.expected(inputs[key])
        for result in results:
            assert_same(result, expected)


def test_a_forked_child_runs_the_net_and_so_does_its_parent(remote):
    model = mlp()
    model.load(remote, model.transform().net)
    model.check(remote, 2)
    inputs = model.draw_inputs(3)
    assert_same(remote.run_in_fork("model", inputs, ["y"]), model.expected(inputs))
    model.check(remote, 4)


def test_a_unix_socket_serves_both_clients(remote, tmp_path):
    with Kerfd(tmp_path / "unix", listen=f"unix:{tmp_path}/kerf.sock") as server:
        remote.setenv(KERF_SERVER=server.address)
        model = mlp()
        model.verify(remote, model.transform(server=server).net)
        assert server.compiles == 1


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_run_waits_for_a_server_that_restarts(kerfd, remote, how):
    model = mlp()
    model.load(remote, model.transform().net)
    model.check(remote, 2)
    assert getattr(kerfd, how)() == (0 if how == "stop" else None)
    restart = threading.Timer(0.3, kerfd.start)
    restart.start()
    model.check(remote, 3)
    restart.join()
    assert kerfd.metric("kerf_graph_leases") == 1


def test_a_server_that_is_down_is_named(kerfd, remote):
    model = mlp()
    net = model.transform().net
    remote.setenv(KERF_TIMEOUT="0.5")
    model.load(remote, net)
    kerfd.kill()
    message = f"cannot reach kerfd at {kerfd.address}: Connection refused; start kerfd"
    with pytest.raises(HostError, match=message):
        model.check(remote, 1)
    remote.unload("model")
    with pytest.raises(HostError, match=message):
        model.load(remote, net)


def test_a_frozen_server_does_not_hang_the_host(kerfd, remote):
    model = mlp()
    remote.setenv(KERF_TIMEOUT="2")
    model.load(remote, model.transform().net)
    kerfd.process.send_signal(signal.SIGSTOP)
    with pytest.raises(HostError, match="it has stopped answering"):
        model.check(remote, 1)
    kerfd.process.send_signal(signal.SIGCONT)
    model.check(remote, 1)


def test_a_damaged_weight_is_uploaded_again(kerfd, remote):
    model = mlp()
    net = model.transform().net
    model.verify(remote, net)
    kerfd.stop()
    shutil.rmtree(kerfd.store / "artifacts")  # Or the weights would not be read.
    for path in (kerfd.store / "weights").iterdir():
        path.write_bytes(path.read_bytes()[::-1])
    kerfd.start()
    model.verify(remote, net)
    assert len(list((kerfd.store / "damaged").iterdir())) == 2


@pytest.mark.parametrize(
    ("variable", "value"),
    [("KERF_SERVER", "http://127.0.0.1:7450"), ("KERF_TIMEOUT", "soon"), ("KERF_TIMEOUT", "-1")],
)
def test_a_malformed_variable_is_named(remote, variable, value):
    model = mlp()
    remote.setenv(**{variable: value})
    with pytest.raises(HostError, match=f"{variable} is '{value}', but must be"):
        model.load(remote, model.transform().net)


def test_a_foreign_payload_is_refused(remote):
    model = mlp()
    net = model.transform().net
    argument(net.op[0], "onnx_model").s = b"\x08\x08"
    with pytest.raises(HostError, match="not made by kerf transform"):
        model.load(remote, net)


def test_mutual_tls_and_a_token_that_may_only_run(remote, tmp_path, monkeypatch):
    authority = Authority(tmp_path / "ca")
    tokens = [
        {"token": f"{rights}-0123456789abcdef", "tenant": "t", "rights": rights}
        for rights in ("run", "transform")
    ]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": tokens}))
    flags = [*authority.server_flags(mutual=True), "--tokens", tmp_path / "tokens.json"]
    variables = authority.client_variables()
    for name, value in {**variables, "KERF_TOKEN": tokens[1]["token"]}.items():
        monkeypatch.setenv(name, value)
    model = mlp()
    with Kerfd(tmp_path / "guarded", *flags) as server:
        net = model.transform(server=server).net
        try:
            remote.setenv(KERF_SERVER=server.address, KERF_TOKEN=tokens[0]["token"], **variables)
            model.verify(remote, net)
        finally:
            remote.setenv(KERF_TOKEN="", **dict.fromkeys(variables, ""))
        assert (server.compiles, server.metric("kerf_uploaded_bytes_total") > 0) == (1, True)
