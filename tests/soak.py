"""Many clients and models on one small kerfd, under kills, a full disk and damaged files.

`make soak` runs it in a mount namespace. KERF_SOAK_SECONDS is the length of each of its two phases.
"""

import collections
import contextlib
import hashlib
import json
import multiprocessing
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from faults import megabytes, signal_runners
from harness import Kerfd, children, run_kerf, wait_until
from onnx_models import floats, mlp, save, thin_session
from test_cache import flip_a_bit, truncate

CLIENTS, MODELS = 64, 200
SECONDS = float(os.environ.get("KERF_SOAK_SECONDS", "120"))
BUDGET = 8 << 20  # About 80 of the graphs.
# What a client may be told, and a pattern for it.
REFUSALS = {
    "server away": "cannot reach kerfd",
    "disk full": "No space left|disk filled up|is the disk full",
    "weight asked for again": "the store lacks weight",
    "budget or overload": r"limits\.(graph_memory_bytes|compiles|transforms)",
}


class Soak:
    def __init__(self, folder, server):
        self.folder, self.server = folder, server
        self.weights = []
        for index in range(MODELS):
            model = mlp(seed=index)
            save(model, folder / f"{index}.onnx")
            self.weights.append([numpy_helper.to_array(w) for w in model.graph.initializer])
        self.clients = [self.start_client(seed) for seed in range(CLIENTS)]
        self.damaged = set()
        self.faults = collections.Counter()

    def start_client(self, seed):
        context = multiprocessing.get_context("fork")
        client = context.Process(target=self.be_a_client, args=(random.Random(seed),), daemon=True)
        client.start()
        return client

    def note(self, what):
        """One appending write, which a kill cannot tear."""
        with (self.folder / "events").open("a") as events:
            events.write(what.replace("\n", " ")[:1000] + "\n")

    def events(self):
        return collections.Counter((self.folder / "events").read_text().splitlines())

    def be_a_client(self, draw):
        deadline = time.monotonic() + 3 * SECONDS + 120
        while time.monotonic() < deadline:
            index = draw.randrange(MODELS)
            try:
                self.use(index, draw)
            except Exception as error:
                kinds = [kind for kind, text in REFUSALS.items() if re.search(text, str(error))]
                self.note(kinds[0] if kinds else f"FAILED with {error}")
                if "weight asked for again" in kinds:
                    (self.folder / f"{index}.thin.onnx").unlink(missing_ok=True)
            time.sleep(draw.random() / 2)

    def use(self, index, draw):
        thin = self.folder / f"{index}.thin.onnx"
        if not thin.exists():
            source = self.folder / f"{index}.onnx"
            result = run_kerf("transform", source, "-o", thin, "--server", self.server.address)
            if result.returncode != 0:
                raise RuntimeError(result.stderr)
            self.note(f"uploaded {index}")
        with contextlib.suppress(FileNotFoundError):
            own = self.folder / f"{os.getpid()}.open"
            own.write_bytes(thin.read_bytes())
            session, (w, v) = thin_session(own, self.server), self.weights[index]
            for _ in range(5):
                x = floats(draw.randrange(1, 9), 40, seed=draw.randrange(2**32))
                (y,) = session.run(None, {"x": x})
                right = np.allclose(y, np.maximum(x @ w, 0) @ v, rtol=0, atol=1e-3)
                self.note("right answer" if right else "FAILED with a wrong answer")

    def kill_a_client(self, draw):
        slot = draw.randrange(CLIENTS)
        self.clients[slot].kill()
        self.clients[slot].join()
        self.clients[slot] = self.start_client(draw.random())

    def kill_the_server(self, _):
        self.server.kill()
        self.check_uploads()
        self.server.start()

    def kill_the_runners(self, draw):
        signal_runners(self.server, draw.choice([signal.SIGKILL, signal.SIGSEGV]))

    def fill_the_disk(self, _):
        filler = self.server.store.parent / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        time.sleep(3)
        filler.unlink()

    def damage_a_file(self, draw):
        kind = draw.choice(["weights", "parts", "parts", "artifacts", "records"])
        with contextlib.suppress(FileNotFoundError, IndexError):
            path = draw.choice(sorted((self.server.store / kind).iterdir()))
            self.damaged.add(path.name)
            draw.choice([truncate, flip_a_bit])(path)

    def check_uploads(self):
        for event in self.events():
            for weight in (
                self.weights[int(event.split()[1])] if event.startswith("uploaded") else []
            ):
                digest = hashlib.sha256(weight.tobytes()).hexdigest()
                path = self.server.store / "weights" / digest
                assert digest in self.damaged or path.read_bytes() == weight.tobytes(), event

    def inject_faults(self, draw):
        faults = {
            self.kill_a_client: 20,
            self.damage_a_file: 20,
            self.kill_the_runners: 4,
            self.kill_the_server: 2,
            self.fill_the_disk: 1,
        }
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            time.sleep(draw.random() / 2)
            assert self.server.process.poll() is None, self.server.log[-2000:]
            (fault,) = draw.choices(list(faults), faults.values())
            fault(draw)
            self.faults[fault.__name__] += 1

    def watch_memory(self):
        samples = []
        for _ in range(12):
            time.sleep(SECONDS / 12)
            samples.append(
                round(megabytes(self.server, "VmRSS") - megabytes(self.server, "VmRSS", "compiler"))
            )
            assert self.server.metric("kerf_resident_bytes") <= BUDGET
        print("resident MB of kerfd and its runners, without faults:", samples)
        assert max(samples[8:]) <= 1.1 * max(samples[4:8])

    def check_for_leaks(self, descriptors_at_rest):
        for client in self.clients:
            client.kill()
            client.join()
        server, process = self.server, Path(f"/proc/{self.server.process.pid}")
        wait_until(lambda: server.metric("kerf_graph_leases") == 0 and len(children(server)) <= 2)
        wait_until(lambda: len(list((process / "fd").iterdir())) <= descriptors_at_rest + 2)
        wait_until(lambda: not list((server.store / "scratch").iterdir()))
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in children(server, "runner"))
        mapped = set(re.findall(r"/parts/\w+", maps))
        assert len(mapped) <= 2 * server.metric("kerf_graphs")  # Each model has two weights.


def main(folder):
    os.environ["KERF_TIMEOUT"] = "20"
    (folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", folder / "disk"], check=True)
    (folder / "config.json").write_text(json.dumps({"limits": {"graph_memory_bytes": BUDGET}}))
    (folder / "events").touch()
    flags = ["--config", folder / "config.json"]
    try:
        with Kerfd(folder / "kerfd", *flags, store=folder / "disk/store") as server:
            descriptors = len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
            soak = Soak(folder, server)
            soak.inject_faults(random.Random(int(os.environ.get("KERF_SEED", "0"))))
            soak.kill_the_server(None)
            soak.watch_memory()
            evictions = server.metric("kerf_graph_evictions_total")
            soak.check_for_leaks(descriptors)
            soak.check_uploads()
            assert server.stop() == 0
    finally:
        subprocess.run(["umount", "--lazy", folder / "disk"], check=True)
    events = soak.events()
    uploaded = sum(event.startswith("uploaded") for event in events)
    print(f"models uploaded: {uploaded}; evictions without faults: {evictions:.0f}")
    print("faults:", dict(soak.faults))
    print("clients saw:", {event: n for event, n in events.items() if "uploaded " not in event})
    assert (uploaded, evictions > 0, events["right answer"] > 0) == (MODELS, True, True)
    return any(event.startswith("FAILED") for event in events)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
