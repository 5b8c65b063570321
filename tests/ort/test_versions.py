"""When a name moves, and when a version ends."""

import time

import grpc
import pytest

from faults import FAULTY, one_op
from harness import kerf, run_kerf, wait_until
from onnx_models import assert_same, floats, mlp, parse, plain_session, save, transform
from rpc_client import Rpc, without_weights

ROWS = {"x": floats(3, 40)}


def deploy(model, folder, server):
    return transform(model, folder, server, "--model-id", "m")


def assert_serves(server, model):
    assert_same(Rpc(server).run("m:0", ROWS), plain_session(model).run(None, ROWS))


def versions(server):
    return list(Rpc(server).call("ModelMetadata", name="m:0").versions)


def test_a_restart_ends_no_version_that_an_idle_session_has(configured, tmp_path):
    server = configured(retention_seconds=1)
    old = deploy(mlp(0), tmp_path / "0", server)
    session = old.session()
    for seed in (1, 2, 3):
        deploy(mlp(seed), tmp_path / str(seed), server)
    leased = versions(server)[0]
    server.kill()
    time.sleep(3)  # Now all are older than the retention.
    server.start()
    wait_until(lambda: len(versions(server)) < 4)
    time.sleep(1.5)
    assert versions(server)[:-2] == [leased]
    assert_same(session.run(None, ROWS), old.check(ROWS).session().run(None, ROWS))


def test_retention_counts_from_the_last_run_also_for_a_command(configured, tmp_path):
    server = configured(retention_seconds=2)
    for seed in range(4):
        deploy(mlp(seed), tmp_path / str(seed), server)
    client, (used, unused, previous, latest) = Rpc(server), versions(server)
    wait_until(lambda: client.run("m:0", ROWS, used) and unused not in versions(server))
    server.kill()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/kerf").symlink_to(server.store)
    kerf("gc", "--grace", 0, "--config", tmp_path / "config.json")
    server.start()
    assert versions(server) == [used, previous, latest]


def test_opening_an_expired_version_neither_moves_its_name_nor_brings_it_back(configured, tmp_path):
    server = configured(retention_seconds=1)
    first = deploy(mlp(), tmp_path / "1", server)
    longer = mlp()
    longer.graph.node[-1].output[0] = "z"
    longer.graph.node.extend(parse("g (z) => (y) { y = Neg(z) }").graph.node)
    deploy(mlp(1), tmp_path / "kept for a rollback", server)
    second = deploy(longer, tmp_path / "2", server)
    wait_until(lambda: len(versions(server)) == 2)
    current = versions(server)
    first.check(ROWS)
    assert versions(server) == current
    assert_serves(server, longer)
    second.check(ROWS)


def test_a_name_moves_when_the_last_weight_arrives_and_not_before(kerfd, tmp_path):
    deploy(mlp(0), tmp_path, kerfd)
    client, (model, weights) = Rpc(kerfd), without_weights(mlp(1))
    client.call("Transform", onnx_model=model, model_id="m")
    for digest, data in weights.items():
        assert_serves(kerfd, mlp(0))
        assert " pending " in kerf("graphs", "--server", kerfd.address)
        client.upload({digest: data})
    assert_serves(kerfd, mlp(1))
    assert not client.call("ListGraphs").pending


def test_a_version_that_does_not_compile_is_listed_as_failed(configured, tmp_path):
    server = configured(backends=[FAULTY])
    deploy(mlp(), tmp_path, server)
    with pytest.raises(AssertionError, match="cannot compile"):
        deploy(one_op("Sinh"), tmp_path, server)
    assert_serves(server, mlp())
    assert "m:0 failed: backend 'faulty' cannot" in kerf("graphs", "--server", server.address)
    deploy(mlp(1), tmp_path, server)
    assert not Rpc(server).call("ListGraphs").failed


def test_a_command_that_cannot_write_its_output_deploys_nothing(kerfd, tmp_path):
    source = save(mlp(), tmp_path / "model.onnx")
    flags = ["--model-id", "m", "--server", kerfd.address]
    assert (
        "cannot write" in run_kerf("transform", source, "-o", tmp_path / "no/t.onnx", *flags).stderr
    )
    assert Rpc(kerfd).refusal("m:0", ROWS).code() == grpc.StatusCode.NOT_FOUND


def test_a_first_transform_plans_once(kerfd, tmp_path):
    deploy(mlp(), tmp_path, kerfd)
    assert (kerfd.compiles, kerfd.metric('kerf_pass_duration_seconds_count{pass="cut"}')) == (1, 1)
