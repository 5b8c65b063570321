"""What one tenant can take of what all share."""

import contextlib
import json

import grpc
import numpy as np
import pytest

from harness import Kerfd, wait_until
from onnx_models import floats, mlp, parse, transform
from rpc_client import Rpc, reason_of
from test_cache import large
from test_limits import COUNTER, FOREVER

ROWS = {"x": floats(3, 40)}


class Tenants:
    """A server whose tenants are named by a letter."""

    def __init__(self, server, folder, monkeypatch):
        self.server, self._folder, self._monkeypatch = server, folder, monkeypatch

    def deploy(self, tenant, model, model_id="m"):
        self._monkeypatch.setenv("KERF_TOKEN", tenant * 16)
        folder = self._folder / tenant / model_id
        return transform(model, folder, self.server, "--model-id", model_id)

    def client(self, tenant):
        return Rpc(self.server, tenant * 16)

    def loaded(self, tenant):
        graphs = self.client(tenant).call("ListGraphs").graphs
        return [graph.names[0].model_id for graph in graphs if graph.compiled]


@pytest.fixture
def start(tmp_path, monkeypatch):
    with contextlib.ExitStack() as servers:

        def start(**config):
            tokens = [{"token": name * 16, "tenant": name, "rights": "admin"} for name in "ab"]
            (tmp_path / "tokens").write_text(json.dumps({"tokens": tokens}))
            (tmp_path / "config").write_text(json.dumps(config))
            flags = ["--tokens", tmp_path / "tokens", "--config", tmp_path / "config"]
            server = servers.enter_context(Kerfd(tmp_path / "kerfd", *flags))
            return Tenants(server, tmp_path, monkeypatch)

        yield start


def test_a_flood_neither_holds_up_nor_refuses_another_tenant_or_model(start):
    tenants = start(limits={"runs": 2, "queue": 8, "calls": 20})
    tenants.deploy("a", parse(COUNTER), "slow")
    for tenant in "ab":
        tenants.deploy(tenant, mlp(), "tiny")
    flooder = tenants.client("a")
    flood = [flooder.start_run("slow:0", FOREVER) for _ in range(40)]
    wait_until(lambda: sum(run.done() for run in flood) == 30)
    assert {reason_of(run.exception()) for run in flood if run.done()} == {"OVERLOADED"}
    for tenant in "ab":
        client = tenants.client(tenant)
        for run in [client.start_run("tiny:0", ROWS, timeout=30) for _ in range(4)]:
            run.result()
    assert sum(run.done() for run in flood) == 30, "no slow run ever ends"


def test_a_tenant_can_have_its_own_queue(start):
    tenants = start(limits={"runs": 1}, tenants={"a": {"queue": 1}})
    runs = {}
    for tenant in "ab":
        tenants.deploy(tenant, parse(COUNTER))
    for tenant, client in {tenant: tenants.client(tenant) for tenant in "ab"}.items():
        runs[tenant] = [client.start_run("m:0", FOREVER) for _ in range(4)]
    wait_until(lambda: tenants.server.metric('kerf_queue_length{queue="runs"}') == 1 + 3)
    wait_until(lambda: sum(run.done() for run in runs["a"]) == 2)
    codes = [run.code() for run in runs["a"] + runs["b"] if run.done()]
    assert codes == 2 * [grpc.StatusCode.RESOURCE_EXHAUSTED]


def test_a_tenant_can_have_its_own_memory(start):
    tenants = start(tenants={"a": {"graph_memory_bytes": 10_000_000}})
    for tenant in "ba":
        first = tenants.deploy(tenant, large(0), "first")
        tenants.deploy(tenant, large(1), "second")
    assert (tenants.loaded("a"), tenants.loaded("b")) == (["second"], ["first", "second"])
    session = first.session()
    error = tenants.client("a").refusal("second:0", {"i": np.array([1])})
    assert (reason_of(error), "for this tenant" in error.details()) == ("NO_ROOM", True)
    session.run(None, {"i": np.array([1])})


def test_a_tenant_can_have_its_own_part_of_the_store(start):
    tenants = start(tenants={"a": {"store_bytes": 20_000_000}})
    for tenant in "ab":
        tenants.deploy(tenant, large(0), "first")
    with pytest.raises(AssertionError, match=r"the store is full: this tenant has .* of its 19.1"):
        tenants.deploy("a", large(1), "second")
    tenants.deploy("b", large(1), "second")


def test_a_full_store_gives_up_the_artifacts_of_a_tenant_that_is_away(start):
    tenants = start(limits={"store_bytes": 28_000_000})
    tenants.deploy("a", large(0))
    tenants.server.kill()
    tenants.server.start()
    tenants.deploy("b", large(1)).check({"i": np.array([1])})
    assert len(tenants.client("a").run("m:0", {"i": np.array([1])})) == 1
