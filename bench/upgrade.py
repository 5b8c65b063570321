"""What eight busy workers notice when kerfd is replaced."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from measure import fresh_kerfd
from onnx_nets import both_sides, resnet50
from ort_worker import Worker

from harness import PATIENCE, Kerfd

WORKERS, RUNS, ROUNDS, SECONDS_BEFORE = 8, 20, 3, 2
Replace = Callable[[Kerfd, Path], Kerfd]


def nothing(server: Kerfd, _: Path) -> Kerfd:
    return server


def take_over(old: Kerfd, folder: Path) -> Kerfd:
    new = Kerfd(folder, "--take-over", listen=old.address, store=old.store)
    assert old.process.wait(PATIENCE) == 0
    return new


def stop_and_start(server: Kerfd, _: Path) -> Kerfd:
    assert server.stop() == 0
    server.start()
    return server


def main() -> None:
    net = resnet50()
    ways: dict[str, Replace] = {
        "No upgrade": nothing,
        "`--take-over`": take_over,
        "Stop, then start": stop_and_start,
    }
    print(f"| ResNet-50, {WORKERS} workers | Median run | Slowest run | Ratio |\n|---|---|---|---|")
    with fresh_kerfd() as (server, folder), contextlib.ExitStack() as stack:
        _, thin = both_sides(net, server, folder)
        workers = [stack.enter_context(Worker()) for _ in range(WORKERS)]
        for worker in workers:
            thin.open(worker, threads=1)
            thin.run(worker)
        for title, replace in ways.items():
            times: list[float] = []
            for index in range(ROUNDS):
                for worker in workers:
                    worker.start("time_each", thin.path, [net.feeds] * RUNS)
                time.sleep(SECONDS_BEFORE)
                server = stack.enter_context(replace(server, folder / f"kerfd-{index}"))
                # A run that fails ends its worker, and so the benchmark.
                times += [each for worker in workers for each in worker.finish()]
            usual, worst = median(times), max(times)
            print(
                f"| {title} | {usual * 1e3:.0f} ms | {worst * 1e3:.0f} ms | {worst / usual:.1f}x |"
            )


if __name__ == "__main__":
    main()
