"""Linking what a server or the machine's store holds."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from onnx import helper

from harness import PATIENCE, Kerfd, kerf
from linked_models import (
    KERF,
    assert_runs_as,
    dense,
    link,
    on_machine,
    packed_for,
    parts_in,
    refusal,
)
from onnx_models import floats, parse, save, transform
from rpc_client import Rpc, without_weights

FETCHED = "kerf_fetched_bytes_total"


def deploy(model, folder, server, *flags):
    return transform(model, folder, server, "--model-id", "ranker", *flags)


def by_name(server):
    return "--model", "ranker", "--server", server.address


def test_ten_machines_cause_one_compile_and_then_fetch_only_what_differs(kerfd, tmp_path):
    def link_everywhere(thin):
        def on(i):
            machine = tmp_path / f"machine {i}"
            # By its name, by its thin model, or by its source.
            net = [None, thin.path, thin.source][i % 3]
            flags = by_name(kerfd)[2 if net else 0 :]
            return link(net, machine / "out", *flags, **on_machine(machine))

        compiles, fetched = kerfd.compiles, kerfd.metric(FETCHED)
        with ThreadPoolExecutor(10) as pool:
            results = list(pool.map(on, range(10)))
        assert kerfd.compiles == compiles + 1
        for linked in results:
            assert "compiled by the server" in linked.stdout
            assert_runs_as(linked.path, thin.source)
        return (kerfd.metric(FETCHED) - fetched) / 10

    # Each weight is followed by its packed form.
    whole = link_everywhere(deploy(dense(), tmp_path / "v1", kerfd))
    assert whole == pytest.approx(2 * 4 * 256 * (256 + 256 + 64), abs=2000)
    changed = link_everywhere(deploy(dense(last_seed=5), tmp_path / "v2", kerfd))
    assert changed == pytest.approx(2 * 4 * 256 * 64, abs=2000)


def test_parts_in_the_folder_are_not_fetched_again_after_the_stores_loss(kerfd, tmp_path):
    thin = deploy(dense(), tmp_path / "v1", kerfd)
    link(None, tmp_path / "out", *by_name(kerfd))
    shutil.rmtree(tmp_path / "data")
    fetched = kerfd.metric(FETCHED)
    assert_runs_as(link(None, tmp_path / "out", *by_name(kerfd)).path, thin.source)
    assert kerfd.metric(FETCHED) - fetched < 2000


def test_a_name_has_the_hosts_ops_and_weights_and_outlives_restarts_and_collections(
    kerfd, tmp_path
):
    thin = deploy(dense(), tmp_path / "v1", kerfd, "--block", 2)
    assert thin.ops == ["Onnxifi", "MatMul", "Onnxifi"]
    kerf("gc", "--grace", 0, "--server", kerfd.address)
    link(None, tmp_path / "first", *by_name(kerfd), **on_machine(tmp_path / "other"))
    kerfd.stop()
    kerfd.start()
    kerf("gc", "--grace", 0, "--server", kerfd.address)
    linked = link(None, tmp_path / "out", *by_name(kerfd))
    assert kerfd.compiles == 0

    kerf("delete", "ranker", "--server", kerfd.address)
    for kind in ("weights", "artifacts", "parts"):
        assert not list((kerfd.store / kind).iterdir())
    assert_runs_as(linked.path, thin.source)
    assert "'ranker' is not known" in refusal("link", *by_name(kerfd), "-o", linked.path)
    assert "lacks weight" in refusal(
        "link", thin.path, "--server", kerfd.address, "-o", linked.path
    )


def test_without_a_server_the_machines_store_has_the_model(tmp_path):
    source, thin = save(dense(), tmp_path / "model.onnx"), tmp_path / "thin.onnx"
    kerf("transform", source, "-o", thin, "--model-id", "ranker", "--block", 2)
    assert_runs_as(link(thin, tmp_path / "from thin").path, source)
    by_id = link(None, tmp_path / "by id", "--model", "ranker")
    assert "from the store" in by_id.stdout
    kerf("delete", "ranker")
    assert_runs_as(by_id.path, source)
    assert "name the server that has it" in refusal("link", thin, "-o", tmp_path / "out.onnx")


def with_large_attributes():
    """Its lists are attributes, which the store holds as a weight."""
    text = "g (float[n, 256] x) => (float[n, 8] y) { a = MatMul(x, w)  b = Relu(a) }"
    model = parse(text, weights={"w": (256, 256)}, ai_onnx_ml=3)
    model.graph.node.append(
        helper.make_node(
            "LinearRegressor",
            ["b"],
            ["y"],
            domain="ai.onnx.ml",
            targets=8,
            coefficients=floats(8 * 256),
        )
    )
    return model


@pytest.mark.parametrize("flags", [(), ("--block", 1)])
@pytest.mark.parametrize("model", [dense, with_large_attributes])
def test_a_thin_model_that_was_edited_links_as_it_is(model, flags, kerfd, tmp_path):
    thin = deploy(model(), tmp_path / "v1", kerfd, *flags)

    def edited(original):
        original.graph.node.append(helper.make_node("Neg", ["y"], ["z"]))
        original.graph.output[0].name = "z"
        return original

    linked = link(edited(thin.model), tmp_path / "out", "--server", kerfd.address)
    assert "compiled here" in linked.stdout
    assert (linked.stderr, packed_for(linked.model)) == ("", {"MatMul"})
    assert b"ai.kerf" not in linked.path.read_bytes()
    assert_runs_as(linked.path, edited(model()))


def test_a_machine_with_another_cpu_compiles_from_the_fetched_graph(kerfd, tmp_path):
    if shutil.which("qemu-x86_64") is None:
        pytest.skip("qemu-x86_64 is not on the PATH; `make test-link` puts it there")

    def link_there(*flags):
        command = ["qemu-x86_64", "-cpu", "Nehalem", KERF, "link", *by_name(kerfd), *flags]
        return subprocess.check_output(
            [*command, "-o", tmp_path / "out.onnx"], text=True, timeout=PATIENCE
        )

    for last_seed, fetched in [(0, "576.0 KiB"), (5, "64.0 KiB")]:
        thin = deploy(dense(last_seed=last_seed), tmp_path / "deployed", kerfd)
        compiles = kerfd.compiles
        assert f"compiled here, with {fetched} fetched" in link_there()
        assert kerfd.compiles == compiles
        assert_runs_as(tmp_path / "out.onnx", thin.source)
    assert "compiled by the server" in link_there("--portable")


def test_a_damaged_part_on_the_server_is_compiled_again(kerfd, tmp_path):
    thin = deploy(dense(), tmp_path / "v1", kerfd)
    first = link(None, tmp_path / "first", *by_name(kerfd), **on_machine(tmp_path / "other"))
    with (kerfd.store / "parts" / min(first.parts)).open("r+b") as part:
        part.write(b"damage")
    assert_runs_as(link(None, tmp_path / "out", *by_name(kerfd)).path, thin.source)


def test_a_part_that_is_damaged_on_its_way_is_refused(kerfd, tmp_path):
    deploy(dense(), tmp_path / "v1", kerfd)
    real = grpc.insecure_channel(kerfd.address, [("grpc.enable_http_proxy", 0)])

    class Damaging(grpc.GenericRpcHandler):
        def service(self, details):
            def relay(request, _):
                for reply in real.unary_stream(details.method)(request):
                    is_part = details.method.endswith("FetchFile") and len(reply) > 100_000
                    yield reply[:-1] + bytes([reply[-1] ^ 1]) if is_part else reply

            return grpc.unary_stream_rpc_method_handler(relay)

    proxy = grpc.server(ThreadPoolExecutor(8), [Damaging()])
    port = proxy.add_insecure_port("127.0.0.1:0")
    proxy.start()
    try:
        out = tmp_path / "out/model.onnx"
        message = refusal("link", "--model", "ranker", "--server", f"127.0.0.1:{port}", "-o", out)
    finally:
        proxy.stop(0).wait()
    assert "with the digest" in message
    assert not out.exists()
    assert not list((tmp_path / "data/kerf/parts").iterdir())


def test_fetching_takes_the_fetch_right_of_the_models_tenant(tmp_path, monkeypatch):
    callers = [("ours", rights) for rights in ("run", "fetch", "transform")] + [("theirs", "admin")]
    token = {rights: f"{rights}-0123456789abcdef" for _, rights in callers}
    entries = [
        {"token": token[rights], "tenant": tenant, "rights": rights} for tenant, rights in callers
    ]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": entries}))
    with Kerfd(tmp_path / "kerfd", "--tokens", tmp_path / "tokens.json") as server:
        monkeypatch.setenv("KERF_TOKEN", token["transform"])
        thin = deploy(dense(), tmp_path / "v1", server)
        for rights in ("transform", "fetch"):
            machine = on_machine(tmp_path / rights, KERF_TOKEN=token[rights])
            linked = link(None, tmp_path / rights / "out", *by_name(server), **machine)
            assert_runs_as(linked.path, thin.source)
        monkeypatch.setenv("KERF_TOKEN", token["fetch"])
        assert "needs the transform right" in refusal(
            "transform", thin.source, "-o", thin.path, "--server", server.address
        )

        out = tmp_path / "out.onnx"
        digests = [*parts_in(linked.path.parent), *without_weights(dense())[1]]
        for rights, message, code in [
            ("run", "needs the fetch right", grpc.StatusCode.PERMISSION_DENIED),
            ("admin", "model 'ranker'", grpc.StatusCode.NOT_FOUND),
        ]:
            monkeypatch.setenv("KERF_TOKEN", token[rights])
            assert message in refusal("link", *by_name(server), "-o", out)
            assert message in refusal("link", thin.path, "--server", server.address, "-o", out)
            for digest in digests:
                with pytest.raises(grpc.RpcError) as refused:
                    next(Rpc(server, token[rights]).start("FetchFile", sha256=digest))
                assert refused.value.code() == code


def test_a_request_names_no_path(shared_kerfd):
    with pytest.raises(grpc.RpcError) as refused:
        next(Rpc(shared_kerfd).start("FetchFile", sha256="../FORMAT"))
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_file_links_whatever_has_become_of_the_server(kerfd, tmp_path):
    unknown = link(dense(), tmp_path / "unknown", "--server", kerfd.address).check()
    assert (unknown.stderr, kerfd.compiles) == ("", 0)
    kerfd.stop()
    down = link(dense(1), tmp_path / "down", "--server", kerfd.address).check()
    assert "cannot reach kerfd" in down.stderr
    assert "cannot reach kerfd" in refusal("link", *by_name(kerfd), "-o", down.path)
