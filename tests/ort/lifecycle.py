"""A seeded walk through all that can happen to versions, checked against a model of the guarantees.

A failed deploy changes nothing, only a transform or a delete moves a name, no version comes back,
and nothing that a version needs is removed. KERF_SEEDS=1,2,3 chooses other walks.
"""

import os
import random
import signal
import time
from dataclasses import dataclass, field

import grpc
import numpy as np

from faults import FAULTY, signal_runners
from harness import PATIENCE, kerf, run_kerf
from onnx_models import assert_same, floats, parse, plain_session, save, thin_session, transform
from rpc_client import Rpc, without_weights

SEEDS = [int(seed) for seed in os.environ.get("KERF_SEEDS", "1,2").split(",")]
CONFIG = {"backends": [FAULTY], "retention_seconds": 4, "sync_seconds": 1}
ROWS = {"x": floats(3, 40) / 100}


def net(first, second, op="Relu"):
    """Its weights are drawn from the two seeds, so that nets have some in common."""
    text = f"""g (float[n, 40] x) => (float[n, 30] y) {{
        h = MatMul(x, w)  a = {op}(h)  y = MatMul(a, v) }}"""
    return parse(text, weights={"w": floats(40, 50, seed=first), "v": floats(50, 30, seed=second)})


@dataclass
class Version:
    id: str
    thin: object
    answer: list


@dataclass
class Session:
    name: str
    version: Version
    server: object
    session: object
    # Whether it was opened on a version that the name still had, and has not been deleted since.
    protects: bool


@dataclass
class Name:
    # Those that may still be there. The latest is last.
    versions: list = field(default_factory=list)
    every_version_ever: list = field(default_factory=list)


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return check()
        except (AssertionError, grpc.RpcError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class World:
    def __init__(self, servers, folder, seed):
        self.servers, self.folder, self.rng = servers, folder, random.Random(seed)
        self.clients = {server: Rpc(server) for server in servers}
        self.names = {"a": Name(), "b": Name()}
        self.sessions, self.steps = [], 0

    def pick(self):
        return self.rng.choice(self.servers), self.rng.choice(list(self.names))

    def listed(self, server, name):
        listing = self.clients[server].call("ListGraphs")
        pending = [unready.name for unready in listing.pending]
        names = [n for graph in listing.graphs for n in graph.names if n not in pending]
        return {n.version: n.latest for n in names if n.model_id == name}

    def transform(self):
        (server, name), model = self.pick(), net(self.rng.randrange(2), self.rng.randrange(3))
        thin = transform(model, self.folder / str(self.steps), server, "--model-id", name)
        (latest,) = [id for id, is_latest in self.listed(server, name).items() if is_latest]
        version, known = (
            Version(latest, thin, plain_session(model).run(None, ROWS)),
            self.names[name],
        )
        known.versions = [other for other in known.versions if other.id != latest] + [version]
        known.every_version_ever.append(version)

    def fail_to_compile(self):
        """None of its ops compiles, so the command has nothing to fall back on."""
        server, name = self.pick()
        weights = {
            "w": floats(40, 50, seed=self.rng.randrange(2)),
            "v": floats(50, 30, seed=self.steps),
        }
        model = parse(
            "g () => (float[40, 50] a, float[50, 30] b) { a = Sinh(w)  b = Sinh(v) }",
            weights=weights,
        )
        source = save(model, self.folder / "bad.onnx")
        flags = ["-o", self.folder / "t.onnx", "--model-id", name, "--server", server.address]
        result = run_kerf("transform", source, *flags)
        assert (result.returncode, "cannot compile" in result.stderr) == (1, True)

    def abandon_upload(self):
        """As a client that is killed. If it finishes explicitly, even its weights may come."""
        (server, name), explicit = self.pick(), self.rng.random() < 0.5
        model, weights = without_weights(net(self.rng.randrange(2), 100 + self.steps))
        request = {"onnx_model": model, "model_id": name, "finish_explicitly": explicit}
        assert self.clients[server].call("Transform", **request).pending_id
        if explicit:
            self.clients[self.pick()[0]].upload(weights)

    def acquire(self):
        server, name = self.pick()
        if not self.names[name].every_version_ever:
            return
        version = self.rng.choice(self.names[name].every_version_ever)
        is_latest = (
            self.names[name].versions[-1:] and self.names[name].versions[-1].id == version.id
        )
        try:
            session = thin_session(version.thin.path, server)
        except Exception as error:
            if "the store lacks weight" not in str(error):
                raise
            assert version.id not in self.listed(server, name)
            return
        # Another replica may be ending an older one just now.
        protects = is_latest or (len(self.servers) == 1 and version.id in self.listed(server, name))
        self.sessions.append(Session(name, version, server, session, protects))

    def release(self):
        if self.sessions:
            self.sessions.pop(self.rng.randrange(len(self.sessions)))

    def delete(self):
        server, name = self.pick()
        result = run_kerf("delete", name, "--server", server.address)
        assert result.returncode == 0 or not self.names[name].versions, result.stderr
        self.names[name].versions = []
        for session in self.sessions:
            session.protects = session.protects and session.name != name

    def collect(self):
        kerf("gc", "--grace", 0, "--server", self.pick()[0].address)

    def expire(self):
        def only_those_in_use_are_left():
            for name, known in self.names.items():
                kept = {s.version.id for s in self.sessions if s.name == name}
                kept |= {version.id for version in known.versions[-1:]}
                assert set(self.listed(self.servers[0], name)) <= kept

        eventually(only_those_in_use_are_left)

    def restart(self):
        server = self.pick()[0]
        server.kill()
        server.start()
        self.clients[server] = Rpc(server)

    def lose_runner(self):
        signal_runners(self.pick()[0], signal.SIGKILL)

    def check(self):
        for name, known in self.names.items():
            for server in self.servers:
                self.check_name(server, name, known)
        for session in self.sessions:
            # Half stay idle, so that only their leases keep their versions.
            if session.protects and session.version.id < "8":
                assert_same(session.session.run(None, ROWS), session.version.answer)

    def check_name(self, server, name, known):
        client, listed = self.clients[server], self.listed(server, name)
        needed = {s.version.id for s in self.sessions if s.name == name and s.protects}
        assert needed <= set(listed) <= {version.id for version in known.versions}
        assert [id for id in listed if listed[id]] == [v.id for v in known.versions[-1:]]
        known.versions = [version for version in known.versions if version.id in listed]
        if not known.versions:
            assert client.refusal(f"{name}:0", ROWS).code() == grpc.StatusCode.NOT_FOUND
            return
        assert_same(client.run(f"{name}:0", ROWS), known.versions[-1].answer)
        for version in known.versions:
            digests = version.thin.report["held_sha256"]
            if client.call("FindMissingWeights", sha256=digests).sha256:
                assert version.id not in self.listed(server, name), "a weight has gone"


STEPS = {
    World.transform: 10,
    World.acquire: 8,
    World.release: 3,
    World.fail_to_compile: 3,
    World.abandon_upload: 4,
    World.delete: 2,
    World.collect: 4,
    World.restart: 3,
    World.lose_runner: 2,
    World.expire: 2,
}


def walk(servers, folder, seed):
    world = World(servers, folder, seed)
    steps = [step for step, count in STEPS.items() for _ in range(count)]
    world.rng.shuffle(steps)
    for world.steps, step in enumerate([World.transform, *steps]):
        print(world.steps, step.__name__)
        step(world)
        world.check()
    for session in world.sessions:
        if session.protects:
            assert_same(session.session.run(None, ROWS), session.version.answer)
    answers = [v.answer[0] for name in world.names.values() for v in name.every_version_ever]
    assert len(np.unique(answers, axis=0)) > 2, "the versions could not be told apart"
