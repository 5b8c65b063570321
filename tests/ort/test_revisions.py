"""What is deployed, trying it before it is live, and going back."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from callers import ROWS, live_revision, under_load
from harness import Kerfd, kerf, run_kerf, wait_until
from onnx_models import assert_same, deploy, floats, mlp, parse, plain_session, transform
from rest_client import Rest, RestError
from rpc_client import Rpc, without_weights


@pytest.fixture
def on(kerfd):
    return lambda *command: kerf(*command, "--server", kerfd.address)


def refusal(server, *command):
    result = run_kerf(*command, "--server", server.address)
    assert result.returncode == 1, result.stdout
    return result.stderr


def deploy_all(server, folder, count, *flags):
    for number in range(1, count + 1):
        deploy(mlp(number), folder, server, "m", *flags)


def test_the_listing_has_each_revision_and_its_calls(kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 2)
    for _ in range(3):
        assert live_revision(kerfd) == 2
    with pytest.raises(RestError):
        Rest(kerfd).run("m", {"x": floats(3, 4)})
    Rest(kerfd).run("m:0", ROWS)
    first, second = kerfd.revisions("m").values()
    assert [(r["live"], r["calls"], r["failures"]) for r in (first, second)] == [
        (False, 0, 0),
        (True, 5, 1),
    ]
    assert 0 < second["median_seconds"] <= second["p99_seconds"] < 10
    assert (
        abs((datetime.now(UTC) - datetime.fromisoformat(second["created"])).total_seconds()) < 120
    )
    assert first["source_sha256"] != second["source_sha256"]
    assert second["memory_bytes"] in {graph["memory_bytes"] for graph in kerfd.graphs()}
    row = rf"m +2 +live +\S+Z +{second['source_sha256'][:12]} +ort \(onnxruntime.*\)"
    assert re.search(row + r" .*iB +5 \(1 failed\) .* ms", on("models"))
    assert "did you mean 'm'" in refusal(kerfd, "models", "M")


def test_an_equal_transform_is_the_same_revision(kerfd, tmp_path):
    deploy_all(kerfd, tmp_path, 2)
    assert "revision 2 is live" in deploy(mlp(2), tmp_path, kerfd, "m", "--stage").stdout
    assert "revision 1 is ready" in deploy(mlp(1), tmp_path, kerfd, "m", "--stage").stdout
    assert kerfd.states("m") == {1: "ready", 2: "live"}
    assert transform(mlp(1), tmp_path, kerfd, "--model-id", "m").report["revision"] == 1
    assert kerfd.states("m") == {1: "live", 2: "ready"}


def test_a_staged_revision_runs_only_for_those_who_name_it(kerfd, on, tmp_path):
    assert "revision 1 is staged" in deploy(mlp(1), tmp_path, kerfd, "m", "--stage").stdout
    with pytest.raises(
        RestError, match="404: model 'm' has no live revision; revision 1 is staged"
    ):
        live_revision(kerfd)
    assert on("promote", "m") == "m: revision 1 is live\n"
    thin = transform(mlp(2), tmp_path, kerfd, "--model-id", "m", "--stage").check(ROWS)
    assert (live_revision(kerfd), live_revision(kerfd, version=2)) == (1, 2)
    assert_same(Rest(kerfd).run("m:0", ROWS), Rest(kerfd).run("m", ROWS))
    assert "(staged)" in on("graphs")
    assert on("promote", "m@2") == "m: revision 2 is live, in place of revision 1\n"
    assert_same(Rest(kerfd).run("m:0", ROWS), Rest(kerfd).run("m", ROWS, 2))
    on("rollback", "m")
    thin.check(ROWS)
    assert live_revision(kerfd) == 1


def test_rollbacks_walk_back_and_outlast_a_kill(kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 3)
    assert on("rollback", "m") == "m: revision 2 is live, in place of revision 3\n"
    kerfd.kill()
    kerfd.start()
    assert json.loads(on("rollback", "m", "--json")) == {"revision": 1, "previous": 2}
    assert kerfd.states("m") == {1: "live", 2: "staged", 3: "staged"}
    assert "no revision that was live before revision 1" in refusal(kerfd, "rollback", "m")
    on("promote", "m")
    assert live_revision(kerfd) == 3
    on("rollback", "m")
    assert live_revision(kerfd) == 1


@pytest.mark.parametrize("flags", [(), ("--block", 1)])
def test_no_call_fails_while_revisions_change(flags, kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 1, *flags)
    with under_load(kerfd, kerfd) as seen:
        for number, command in [(2, ()), (3, ("--stage",))]:
            deploy(mlp(number), tmp_path, kerfd, "m", *flags, *command)
        for command, number in [("promote", 3), ("rollback", 2), ("rollback", 1)]:
            on(command, "m")
            assert live_revision(kerfd) == number
        on("delete", "m@3")
    assert seen == {1, 2, 3}


def test_only_a_revision_that_is_ready_becomes_live(kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 2)
    stripped, weights = without_weights(mlp(3))
    Rpc(kerfd).call("Transform", onnx_model=stripped, model_id="m", stage=True)
    assert "revision 3 of model 'm' is not ready, but pending" in refusal(kerfd, "promote", "m")
    assert "has no revision 4" in refusal(kerfd, "promote", "m@4")
    with pytest.raises(RestError, match=r"400: .* is not ready, but pending"):
        live_revision(kerfd, version=3)
    Rpc(kerfd).upload(weights)
    assert kerfd.states("m") == {1: "ready", 2: "live", 3: "staged"}

    kerfd.kill()
    for digest in without_weights(mlp(1))[1]:
        (kerfd.store / "weights" / digest).unlink()
    for artifact in (kerfd.store / "artifacts").iterdir():
        artifact.unlink()
    kerfd.start()
    assert "revision 1 of model 'm': the store lacks weight" in refusal(kerfd, "rollback", "m")
    assert live_revision(kerfd) == 2


def test_callers_by_name_are_not_switched_to_what_cannot_run_whole(kerfd, tmp_path):
    random = parse(
        "g (float[n, 40] x) => (float[n, 40] y) { h = Relu(x)  y = RandomNormalLike(h) }"
    )
    transform(random, tmp_path, kerfd, "--model-id", "m")
    deploy(mlp(2), tmp_path, kerfd, "m")
    assert live_revision(kerfd) == 2
    assert "cannot serve the callers of the whole model: RandomNormalLike" in refusal(
        kerfd, "rollback", "m"
    )
    assert (
        "its callers by name will fail"
        in transform(random, tmp_path, kerfd, "--model-id", "m", "--stage").stderr
    )


def test_one_revision_can_be_deleted_and_its_number_is_not_used_again(kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 3)
    assert "revision 3 of model 'm' is live" in refusal(kerfd, "delete", "m@3")
    on("rollback", "m")
    assert re.match(r"m@3: deleted, which freed \d.* KiB", on("delete", "m@3"))
    with pytest.raises(RestError, match="404: model 'm' has no revision 3"):
        live_revision(kerfd, version=3)
    deploy(mlp(4), tmp_path, kerfd, "m")
    assert kerfd.states("m") == {1: "ready", 2: "ready", 4: "live"}
    assert [live_revision(kerfd, version=number) for number in (1, 2, 4)] == [1, 2, 4]
    on("delete", "m")
    assert list((kerfd.store / "revisions").iterdir()) == []
    deploy(mlp(1), tmp_path, kerfd, "m")
    assert [(number, r["calls"]) for number, r in kerfd.revisions("m").items()] == [(1, 0)]


def test_retention_spares_the_live_revision_the_one_before_and_what_is_staged(configured, tmp_path):
    server = configured(retention_seconds=1)
    deploy(mlp(1), tmp_path, server, "m", "--stage")
    for number in (2, 3, 4):
        deploy(mlp(number), tmp_path, server, "m")
    deploy(mlp(5), tmp_path, server, "m", "--stage")
    # This one is younger than all of those, so their time is up when its own is.
    for number in (1, 2, 3):
        deploy(mlp(number), tmp_path, server, "clock")
    wait_until(lambda: 1 not in server.states("clock"))
    assert server.states("m") == {3: "ready", 4: "live", 5: "staged"}
    kerf("rollback", "m", "--server", server.address)
    assert live_revision(server) == 3


def test_servers_on_one_store_number_and_switch_together(kerfd, on, tmp_path):
    with Kerfd(tmp_path / "second", store=kerfd.store) as second, ThreadPoolExecutor(6) as pool:
        jobs = [
            (mlp(seed), tmp_path / str(seed), [kerfd, second][seed % 2], "m") for seed in range(6)
        ]
        said = [result.stdout for result in pool.map(lambda job: deploy(*job), jobs)]
        numbers = [int(re.search(r"revision (\d+)", text)[1]) for text in said]
        assert sorted(numbers) == list(kerfd.states("m")) == [1, 2, 3, 4, 5, 6]
        for number in (2, 5):
            on("promote", f"m@{number}")
            assert Rest(second).infer("m", ROWS)[0] == str(number)


def test_any_revision_links(kerfd, on, tmp_path):
    deploy_all(kerfd, tmp_path, 2)
    deploy(mlp(3), tmp_path, kerfd, "m", "--stage")
    for name, number in [("m", 2), ("m@1", 1), ("m@3", 3)]:
        on("link", "--model", name, "-o", tmp_path / "linked.onnx")
        assert_same(
            plain_session(tmp_path / "linked.onnx").run(None, ROWS),
            plain_session(mlp(number)).run(None, ROWS),
        )


def test_each_call_needs_its_right(tmp_path, monkeypatch):
    tokens = [
        {"token": right.ljust(16, "-"), "tenant": "t", "rights": right}
        for right in ("run", "transform", "admin")
    ]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": tokens}))
    with Kerfd(tmp_path / "kerfd", "--tokens", tmp_path / "tokens.json") as server:
        monkeypatch.setenv("KERF_TOKEN", tokens[1]["token"])
        deploy_all(server, tmp_path, 2)
        kerf("rollback", "m", "--server", server.address)
        assert "needs the admin right" in refusal(server, "delete", "m@2")
        monkeypatch.setenv("KERF_TOKEN", tokens[0]["token"])
        assert server.states("m") == {1: "live", 2: "staged"}
        for command in ("promote", "rollback"):
            assert "needs the transform right" in refusal(server, command, "m")


def test_models_get_metrics_up_to_the_cap(configured, tmp_path):
    server = configured(model_metrics=2)

    def counts():
        pattern = r'^kerf_model_call_duration_seconds_count\{model="(.*)",tenant=""\} (\d+)$'
        return {
            name: int(count) for name, count in re.findall(pattern, server.get("/metrics"), re.M)
        }

    for name in ("a", 'b"\n', "c", "d"):
        deploy(mlp(), tmp_path, server, name)
        Rest(server).run(name, ROWS)
    Rest(server).run("a:0", ROWS)
    for name, feeds in [("a", {}), ("unknown", ROWS)]:
        with pytest.raises(RestError):
            Rest(server).run(name, feeds)
    assert counts() == {"a": 2, r"b\"\n": 1, "": 2}
    assert server.metric('kerf_model_failures_total{model="a",tenant=""}') == 1
    kerf("delete", "a", "--server", server.address)
    Rest(server).run("d", ROWS)
    assert counts() == {"d": 1, r"b\"\n": 1, "": 2}
