"""One tenant's tiny model while another floods a slow one, beside the last release."""

from __future__ import annotations

import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from measure import heading, release_build, row, seconds, speedup

from harness import BUILD, Kerfd
from onnx_models import floats, mlp, parse, transform
from rpc_client import Rpc
from test_limits import COUNTER

FLOODERS = 64
SLOW, TINY = {"n": np.array(30_000)}, {"x": floats(1, 40)}


def times_on(build: Path, folder: Path) -> tuple[list[float], list[float]]:
    """Of the slow model on an idle server, and of the tiny one during the flood."""
    tokens = [{"token": name * 16, "tenant": name, "rights": "admin"} for name in "ab"]
    (folder / "tokens").write_text(json.dumps({"tokens": tokens}))
    with Kerfd(folder / "kerfd", "--tokens", folder / "tokens", build=build) as server:
        for tenant, model in [("a", parse(COUNTER)), ("b", mlp())]:
            os.environ["KERF_TOKEN"] = tenant * 16
            transform(model, folder, server, "--model-id", "m")
        flooder, neighbour, done = Rpc(server, "a" * 16), Rpc(server, "b" * 16), threading.Event()
        alone = [seconds(lambda: flooder.run("m:0", SLOW)) for _ in range(9)]

        def flood() -> None:
            while not done.is_set():
                flooder.run("m:0", SLOW)

        with ThreadPoolExecutor(FLOODERS) as threads:
            floods = [threads.submit(flood) for _ in range(FLOODERS)]
            try:
                time.sleep(1)
                beside = [seconds(lambda: neighbour.run("m:0", TINY)) for _ in range(15)]
            finally:
                done.set()
        for each in floods:
            each.result()
    return alone, beside


def main() -> None:
    figures = []
    for build in (release_build(), BUILD):
        with tempfile.TemporaryDirectory() as name:
            figures.append(times_on(build, Path(name)))
    (_, released), (alone, ours) = figures
    heading(f"A tiny call, while another tenant has {FLOODERS} slow ones open", "Peer")
    row("Against the last release", released, ours, speedup)
    row("Against one slow run on an idle server", alone, ours)


if __name__ == "__main__":
    main()
