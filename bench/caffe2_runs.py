"""Runs from Caffe2: its own ops against both libraries."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Iterator
from statistics import median

from measure import THREADS, alternate, fresh_kerfd, heading, row, speedup

from harness import Host, Kerfd
from models import SHARED_CORPUS, Model, corpus_model

ROUND_SECONDS = 0.1
LIBRARIES = ("remote", "local")


def turn(host: Host, key: str, runs: int) -> float:
    time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after Caffe2's turn, on the same cores.
    return float(host.time_runs(key, runs))


def race(
    server: Kerfd, model: Model, batches: list[int], *flags: str, threads: int = THREADS
) -> Iterator[list[list[float]]]:
    """For each batch, the times of the source and of each library, if anything is offloaded."""
    result = model.transform(*flags, server=server)
    if "Onnxifi" not in result.types:
        assert result.types == [op.type for op in model.net.op]
        return
    os.environ.update(OMP_NUM_THREADS=str(threads), MKL_NUM_THREADS=str(threads))
    with Host("remote") as remote, Host("local") as local:
        remote.setenv(KERF_SERVER=server.address)
        contenders = [
            (local, "source", model.net),
            (remote, "net", result.net),
            (local, "net", result.net),
        ]
        for host, key, net in contenders:
            model.load(host, net, key)
        for batch in batches:
            inputs = model.draw_inputs(batch)
            expected, *answers = (
                host.run(key, inputs, model.outputs) for host, key, _ in contenders
            )
            for answer in answers:
                model.compare(answer, expected)
            runs = 1 + int(ROUND_SECONDS / local.time_runs("source", 1))
            yield alternate(
                5, *(functools.partial(turn, host, key, runs) for host, key, _ in contenders)
            )


def main() -> None:
    with fresh_kerfd() as (server, _):
        heading("Run from Caffe2, all offloaded", "Caffe2's own ops")
        for name, threads, note in [
            ("resnet50", THREADS, ""),
            ("resnet50", 1, ", Caffe2 on its default of one thread"),
        ]:
            ((source, *offloaded),) = race(server, corpus_model(name), [1], threads=threads)
            for library, times in zip(LIBRARIES, offloaded):
                row(f"{name} at batch 1, {library} library{note}", source, times, speedup)

        heading("With `--offload worthwhile`: the worst case", "Caffe2's own ops")
        unchanged = []
        for name in sorted(path.name for path in (SHARED_CORPUS / "caffe2").iterdir()):
            model = corpus_model(name)
            batches = sorted({1, model.spec["max_batch_size"]})
            cases = [
                (f"{name} at batch {batch}, {library} library", source, times)
                for batch, (source, *offloaded) in zip(
                    batches, race(server, model, batches, "--offload", "worthwhile")
                )
                for library, times in zip(LIBRARIES, offloaded)
            ]
            if cases:
                row(*max(cases, key=lambda case: median(case[2]) / median(case[1])))
            else:
                unchanged.append(name)
        print(f"\nIt leaves these nets as they are: {', '.join(unchanged)}.")


if __name__ == "__main__":
    main()
