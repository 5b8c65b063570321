"""The two deployments that are soaked, and the faults that each can have."""

import collections
import contextlib
import hashlib
import json
import os
import signal
import subprocess
import time

import numpy as np
from servers import AWS_VARIABLES, Fleet, Link, SeaweedFS, free_port
from test_proxies import with_stock_limits

from faults import signal_runners
from harness import PATIENCE, Kerfd
from journal import Journal
from rest_client import Rest
from soak_models import THIN_MODELS, weights_of
from test_cache import flip_a_bit, truncate

GRAPH_BUDGET = 8 << 20  # About 80 of the graphs.
LIMITS = {"graph_memory_bytes": GRAPH_BUDGET, "memory_bytes": 1 << 30, "run_memory_bytes": 0}
COUNTED = [
    "kerf_batch_requests_sum",
    "kerf_batch_requests_count",
    "kerf_graph_evictions_total",
    'kerf_runner_exits_total{cause="memory"}',
]


def digest_of(weight):
    return hashlib.sha256(weight.tobytes()).hexdigest()


class Site:
    """Clients use its `address` and `rest`. `stack` ends what it starts."""

    pooled_descriptors = 0

    def __init__(self, folder, stack):
        folder.mkdir()
        self.folder, self.stack, self.journal = folder, stack, Journal(folder / "journal")
        self.servers, self.totals = [], collections.Counter()
        self._flags = []

    def add_server(self, *flags):
        """With a small disk of its own."""
        home = self.folder / f"server-{len(self.servers)}"
        (disk := home / "disk").mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
        self.stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        (home / "config.json").write_text(json.dumps({"limits": LIMITS, "sync_seconds": 1}))
        flags = [*flags, "--config", home / "config.json", "--rest", f"127.0.0.1:{free_port()}"]
        self._flags.append([*flags, "--take-over"])
        self.servers.append(self._start(-1, f"127.0.0.1:{free_port()}", disk / "store"))

    def _start(self, index, address, store):
        folder = self.folder / f"kerfd-{time.monotonic_ns()}"
        server = Kerfd(folder, *self._flags[index], listen=address, store=store)
        return self.stack.enter_context(server)

    def kept_revisions(self):
        """By model and number, the seeds of those that were acknowledged and not deleted."""
        deleted, kept = set(self.journal.read("deleting")), collections.defaultdict(dict)
        for name, number, seed in self.journal.read("deployed"):
            if (name, number) not in deleted:
                kept[name][number] = seed
        return kept

    def uploaded_weights(self):
        seeds = {seed for (seed,) in self.journal.read("uploaded")}
        return {digest_of(w): w.tobytes() for seed in seeds for w in weights_of(seed).values()}

    def disconnect(self):
        """For when the clients have ended."""

    def count(self, server):
        """For one that is about to end."""
        self.totals.update({name: int(server.metric(name)) for name in COUNTED})

    def _replace(self, draw, end):
        index = draw.randrange(len(self.servers))
        old = self.servers[index]
        self.count(old)
        end(old)
        self.servers[index] = self._start(index, old.address, old.store)
        return old.process.wait(PATIENCE)

    def kill_a_server(self, draw):
        self._replace(draw, Kerfd.kill)
        self.check_uploads()

    def restart_a_server(self, draw):
        assert self._replace(draw, Kerfd.stop) == 0

    def upgrade_a_server(self, draw):
        assert self._replace(draw, lambda _: None) == 0

    def kill_the_runners(self, draw):
        signal_runners(draw.choice(self.servers), draw.choice([signal.SIGKILL, signal.SIGSEGV]))

    def fill_a_disk(self, draw):
        filler = draw.choice(self.servers).store.parent / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        time.sleep(3)
        filler.unlink()

    def fill_the_memory(self, draw):
        try:
            Rest(draw.choice(self.servers)).run("hog", {"n": np.array([1 << 28])})
            self.journal.note("failed", "a run took more memory than the server has")
        except Exception as error:
            self.journal.note_error(error, "fill_the_memory: ")

    def damage_a_file(self, draw):
        kind = draw.choice(["weights", "parts", "parts", "artifacts", "records"])
        with contextlib.suppress(FileNotFoundError, IndexError):
            path = draw.choice(sorted((draw.choice(self.servers).store / kind).iterdir()))
            if self.may_damage(path):
                draw.choice([truncate, flip_a_bit])(path)

    def faults(self):
        """With how often each is chosen."""
        return {
            self.damage_a_file: 20,
            self.kill_the_runners: 4,
            self.kill_a_server: 1,
            self.restart_a_server: 1,
            self.upgrade_a_server: 1,
            self.fill_a_disk: 1,
            self.fill_the_memory: 0.5,
        }


class OneServer(Site):
    """Its disk has the only copy."""

    def __init__(self, folder, stack):
        super().__init__(folder, stack)
        self.add_server()
        self.address, self.rest = self.servers[0].address, self.servers[0].rest
        self._damaged = set()
        self._replaceable = {
            digest_of(weight) for seed in range(THIN_MODELS) for weight in weights_of(seed).values()
        }

    def may_damage(self, path):
        """Only what kerfd can make again, or the thin models' users can bring again."""
        kind = path.parent.name
        if kind == "records":
            return not any(name in path.read_bytes() for name in (b"revised-", b"hog"))
        if kind == "weights" and path.name not in self._replaceable:
            return False
        self._damaged.add(path.name)
        return True

    def check_uploads(self):
        for digest, data in self.uploaded_weights().items():
            path = self.servers[0].store / "weights" / digest
            assert digest in self._damaged or path.read_bytes() == data, digest


class Replicas(Site):
    """Two behind nginx, on a network that forgets connections and a bucket that loses replies."""

    # A server keeps up to 64 connections to the bucket, and curl has three descriptors for each.
    pooled_descriptors = 3 * 64

    def __init__(self, folder, stack):
        super().__init__(folder, stack)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(AWS_VARIABLES)
        (folder / "s3").mkdir()
        self._fleet = Fleet(stack.enter_context(SeaweedFS(folder / "s3")), folder, stack)
        self._gateway_port, port = free_port(), free_port()
        self._gateway = self._fleet.chunking_gateway(self._gateway_port, losing_one_in=20)
        for _ in range(2):
            self.add_server(*self._fleet.flags(self._gateway_port))
        self._proxy = self._fleet.proxy(self.servers, edit=with_stock_limits)
        target = self._proxy.address.split(":")[1]
        self._link = stack.enter_context(Link(folder / "link", port, target))
        self.address, self.rest = f"127.0.0.1:{port}", self._proxy.rest
        self._checked = set()

    def disconnect(self):
        # The link answers TCP's keepalives, so nginx cannot find out which clients have gone.
        self._proxy.kill()

    def may_damage(self, _):
        return True

    def check_uploads(self):
        uploaded = self.uploaded_weights()  # First, since clients go on uploading.
        present = self._fleet.objects("weights")
        assert {f"weights/{digest}" for digest in uploaded} <= present.keys()
        for digest in uploaded.keys() - self._checked:
            assert self._fleet.read(f"weights/{digest}") == uploaded[digest]
            self._checked.add(digest)

    def reload_the_proxy(self, _):
        self._proxy.reload(self.servers)

    def forget_the_connections(self, _):
        self._link.process.send_signal(signal.SIGUSR1)

    def cut_off_the_bucket(self, _):
        self._gateway.kill()
        self.totals["lost replies"] += self._gateway.log.count("lost the reply")
        time.sleep(3)
        self._gateway = self._fleet.chunking_gateway(self._gateway_port, losing_one_in=20)

    def faults(self):
        own = {self.reload_the_proxy: 1, self.forget_the_connections: 0.3}
        return {**super().faults(), **own, self.cut_off_the_bucket: 0.5}
