"""Many clients and models on small servers, under every fault that the tests know.

`make soak` runs it in a mount namespace. The arguments name the sites, by default all.
KERF_SOAK_SECONDS is how long the faults last on each. A quiet time follows, a third as long.
"""

import collections
import contextlib
import os
import random
import re
import sys
import tempfile
import time
from pathlib import Path

import users
from faults import megabytes
from harness import children, wait_until
from onnx_models import deploy, memory_hog
from rest_client import Rest
from sites import GRAPH_BUDGET, OneServer, Replicas
from soak_models import REVISED_MODELS, THIN_MODELS, check, draw_rows

SECONDS = float(os.environ.get("KERF_SOAK_SECONDS", "600"))
QUIET_SECONDS = SECONDS / 3
SITES = {"server": OneServer, "replicas": Replicas}


def descriptors_of(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


class Soak:
    def __init__(self, site, draw):
        self.site, self.draw, self.faults = site, draw, collections.Counter()
        deploy(memory_hog(), site.folder, site, "hog")
        for index in range(REVISED_MODELS):
            users.User(site, draw.random()).deploy(f"revised-{index}")
        self.descriptors_at_rest = max(map(descriptors_of, site.servers))
        self.clients = [self.start_client(role) for role in users.ROLES]
        site.stack.callback(self.end_clients)

    def start_client(self, role):
        return users.start(self.site, role, self.draw.random(), seconds=2 * SECONDS + 600)

    def end_clients(self):
        for client in self.clients:
            client.kill()
            client.join()

    def kill_a_client(self, draw):
        """But for the first, whose last command would go on beside its successor's."""
        slot = draw.randrange(1, len(self.clients))
        self.clients[slot].kill()
        self.clients[slot].join()
        self.clients[slot] = self.start_client(users.ROLES[slot])

    def inject_faults(self):
        faults = {**self.site.faults(), self.kill_a_client: 20}
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            time.sleep(self.draw.random() / 2)
            for server in self.site.servers:
                assert server.process.poll() is None, server.log[-2000:]
            (fault,) = self.draw.choices(list(faults), faults.values())
            fault(self.draw)
            self.faults[fault.__name__] += 1
        self.site.kill_a_server(self.draw)

    def watch_memory(self):
        samples, servers = [], self.site.servers
        for _ in range(12):
            time.sleep(QUIET_SECONDS / 12)
            sizes = [megabytes(s, "VmRSS") - megabytes(s, "VmRSS", "compiler") for s in servers]
            samples.append(round(sum(sizes)))
            assert all(s.metric("kerf_resident_bytes") <= GRAPH_BUDGET for s in servers)
        print("resident MB of the servers and their runners, without faults:", samples)
        assert max(samples[8:]) <= 1.1 * max(samples[4:8])

    def check_for_leaks(self, server):
        wait_until(lambda: server.metric("kerf_graph_leases") == 0)
        wait_until(lambda: len(children(server)) <= 2)
        most = self.descriptors_at_rest + self.site.pooled_descriptors + 2
        wait_until(lambda: descriptors_of(server) <= most)
        wait_until(lambda: not list((server.store / "scratch").iterdir()))
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in children(server, "runner"))
        mapped = set(re.findall(r"/parts/\w+", maps))
        assert len(mapped) <= 2 * server.metric("kerf_graphs")  # Each model has two large weights.

    def check_that_nothing_is_lost(self):
        self.site.check_uploads()
        for name, seeds in self.site.kept_revisions().items():
            for number, seed in seeds.items():
                for server in self.site.servers:
                    x = draw_rows(self.draw)
                    check(x, Rest(server).run(name, {"x": x}, number), seed)
        seen = set(self.site.journal.read("revision"))
        assert len({each[:2] for each in seen}) == len(seen), "two revisions had one number"

    def report(self):
        journal = self.site.journal
        print("faults:", dict(self.faults))
        print("right answers:", journal.count("right"))
        print("refusals:", journal.count("refused"))
        print("revisions deployed:", len(journal.read("deployed")))
        print("servers counted:", dict(self.site.totals))
        for failure, count in journal.count("failed").items():
            print(f"FAILED {count} times:", failure)

    def run(self):
        site = self.site
        try:
            self.inject_faults()
            self.watch_memory()
            self.end_clients()
            site.disconnect()
            for server in site.servers:
                self.check_for_leaks(server)
            self.check_that_nothing_is_lost()
            for server in site.servers:
                site.count(server)
                assert server.stop() == 0
        finally:
            self.report()
        assert not site.journal.read("failed")
        # Or it would have shown less than it claims.
        assert len(set(site.journal.read("uploaded"))) == THIN_MODELS
        assert {"old session", "by name", "linked", "promoted"} <= site.journal.count(
            "right"
        ).keys()
        assert site.totals["kerf_graph_evictions_total"] > 0
        assert site.totals["kerf_batch_requests_sum"] > site.totals["kerf_batch_requests_count"]


def main(names):
    os.environ["KERF_TIMEOUT"] = "20"
    for name in names:
        print(f"Soaking: {name}", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            site = SITES[name](Path(folder, name), stack)
            Soak(site, random.Random(int(os.environ.get("KERF_SEED", "0")))).run()


if __name__ == "__main__":
    main(sys.argv[1:] or SITES)
