"""Runs that fit in memory only in turn. Start it in a control group with a limit of 1 GiB."""

from __future__ import annotations

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from harness import Kerfd
from onnx_models import memory_hog
from rpc_client import Rpc, without_weights

CAP, MODELS, RUNS = 1 << 30, 8, 64
# Three tensors of this many elements.
FEEDS = {"n": np.array([70 << 18])}


def print_row(title: str, limits: dict[str, int], folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps({"limits": {"runs": MODELS, **limits}}))
    with Kerfd(folder, "--config", folder / "config.json") as server:
        assert server.metric("kerf_resident_limit_bytes") <= CAP / 2, __doc__
        rpc = Rpc(server)
        for index in range(MODELS):
            rpc.deploy(str(index), *without_weights(memory_hog(index)))

        def fails(run: int) -> bool:
            return rpc.start_run(str(run % MODELS), FEEDS).exception() is not None

        start = time.perf_counter()
        with ThreadPoolExecutor(MODELS) as pool:
            failed = sum(pool.map(fails, range(RUNS)))
        taken = time.perf_counter() - start
        by_kerfd, by_kernel = (
            server.metric(f'kerf_runner_exits_total{{cause="{cause}"}}')
            for cause in ("memory", "signal")
        )
    print(f"| {title} | {by_kernel:.0f} | {by_kerfd:.0f} | {failed} | {taken:.1f} s |")


def main() -> None:
    print(f"| {RUNS} runs | Ended by the kernel | Ended by `kerfd` | Failed runs | Time |")
    print("|---|---|---|---|---|")
    for title, limits in [("Default limits", {}), ("`memory_bytes` of 0", {"memory_bytes": 0})]:
        with tempfile.TemporaryDirectory() as name:
            print_row(title, limits, Path(name))


if __name__ == "__main__":
    main()
