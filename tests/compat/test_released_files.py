"""A store, thin models and returned nets, as a release wrote them."""

import shutil

import pytest
from interface import names, run_by_name, run_in_caffe2

from harness import Kerfd, kerf, run_kerf
from onnx_models import assert_same, plain_session, thin_session, transform


@pytest.fixture
def store(release, tmp_path):
    release.unpack("store", tmp_path)
    return tmp_path / "store"


@pytest.fixture
def server(store, tmp_path):
    with Kerfd(tmp_path / "kerfd", store=store) as server:
        yield server


def check_by_name(release, server, model, name, version=""):
    x, y = release.case(model)
    assert_same([run_by_name(server, name, x, version)], [y])


def check_thin(release, server, model):
    x, y = release.case(model)
    assert_same(thin_session(release.models / f"{model}.onnx", server).run(None, {"x": x}), [y])


def check_in_caffe2(release, nets, library, server=None):
    answers = run_in_caffe2(release.models, nets, library, server)
    assert_same(answers, [release.case(net)[1] for net in nets])


def check_default_tenant(release, server):
    recorded = release.read("names")["default"]
    assert names(server) == recorded
    rankers = {v["latest"]: v["version"] for v in recorded["versions"] if v["model_id"] == "ranker"}
    check_by_name(release, server, "ranker-1", "ranker:0", rankers[False])
    check_by_name(release, server, "ranker-2", "ranker:0", rankers[True])
    check_by_name(release, server, "ranker-2", "ranker:0")
    check_by_name(release, server, "held", "held:0")
    check_by_name(release, server, "acquired", "acquired:0")


def test_the_store_opens_whole(release, server, store):
    check_default_tenant(release, server)
    assert list(store.glob("**/damaged/*")) == []
    assert [event for event in ("damaged", "skipped") if event in server.log] == []


def test_its_models_get_revisions_in_the_order_of_their_records(release, server, tmp_path):
    assert server.states("ranker") == {1: "ready", 2: "live"}
    assert "transform it again" in server.revisions("ranker")[2]["whole_obstacle"]
    kerf("rollback", "ranker", "--server", server.address)
    check_by_name(release, server, "ranker-1", "ranker:0")
    check_thin(release, server, "ranker-2")
    kerf("delete", "ranker@2", "--server", server.address)
    kerf(
        "transform",
        release.models / "ranker-2-source.onnx",
        "--model-id",
        "ranker",
        "--server",
        server.address,
    )
    assert server.stop() == 0
    server.start()
    assert server.states("ranker") == {1: "ready", 3: "live"}
    check_by_name(release, server, "ranker-2", "ranker")


def test_a_collection_and_a_restart_lose_nothing(release, server, store):
    weights = sorted(store.glob("**/weights/*"))
    kerf("gc", "--grace", 0, "--server", server.address)
    assert server.stop() == 0
    assert weights
    assert sorted(store.glob("**/weights/*")) == weights
    server.start()
    check_default_tenant(release, server)


def test_its_records_and_weights_compile_without_its_artifacts(release, store, tmp_path):
    shutil.rmtree(store / "artifacts")
    with Kerfd(tmp_path / "kerfd", store=store) as server:
        check_default_tenant(release, server)
        assert server.compiles == 4


def test_a_tenant_keeps_its_own_model(release, store, tmp_path, monkeypatch):
    (token,) = release.read("tokens")["tokens"]
    monkeypatch.setenv("KERF_TOKEN", token["token"])
    with Kerfd(
        tmp_path / "kerfd", "--tokens", release.folder / "tokens.json", store=store
    ) as server:
        assert names(server) == release.read("names")[token["tenant"]]
        check_by_name(release, server, "tenants-ranker", "ranker:0")
        check_thin(release, server, "tenants-ranker")


def test_thin_models_run_and_move_no_name(release, server):
    for model in ("ranker-2", "ranker-1", "cut"):
        check_thin(release, server, model)
    assert names(server) == release.read("names")["default"]


def test_thin_models_link_from_their_store(release, server, tmp_path):
    flags = ["--server", server.address, "-o", tmp_path / "linked.onnx"]
    for model in ("ranker-1", "cut"):
        kerf("link", release.models / f"{model}.onnx", *flags)
        x, y = release.case(model)
        assert_same(plain_session(tmp_path / "linked.onnx").run(None, {"x": x}), [y])
    assert (
        "transform it again, or link its file" in run_kerf("link", "--model", "cut", *flags).stderr
    )


def test_a_thin_model_runs_on_a_new_store_once_its_source_is_transformed(release, kerfd, tmp_path):
    source = release.models / "ranker-2-source.onnx"
    transform(source, tmp_path, kerfd, "--model-id", "ranker", "--max-batch", 8)
    check_thin(release, kerfd, "ranker-2")


def test_returned_nets_run_on_their_store(release, server):
    check_in_caffe2(release, ["held", "acquired", "awaiting"], "remote", server)


@pytest.mark.parametrize("library", ["remote", "local"])
def test_returned_nets_with_their_hosts_weights_need_no_store(release, library, kerfd):
    check_in_caffe2(release, ["acquired", "awaiting"], library, kerfd)
    assert kerfd.compiles == (2 if library == "remote" else 0)
