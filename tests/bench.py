"""Prints the tables of docs/performance.md. Needs the published nets in ../shared."""

import statistics
import tempfile
import time
from pathlib import Path

from harness import Host, Kerfd, kerf
from models import corpus_model, make_model, op


def chain(length):
    ops = [
        op("Relu", f"h{i}", f"h{i + 1}") if i % 2 else op("FC", [f"h{i}", "w", "b"], f"h{i + 1}")
        for i in range(length)
    ]
    return make_model(ops, {"h0": ["b", 8]}, [f"h{length}"], {"w": [8, 8], "b": [8]})


def transform_seconds(model, folder, server, *flags):
    arguments = [*model.write(folder), "-o", folder / "out.pb", "--server", server.address, *flags]
    times = []
    for _ in range(5):
        start = time.perf_counter()
        kerf("transform", *arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def print_runs(server):
    print(
        "| Net | Batch | Caffe2's own ops | Remote library | Local library |\n|---|---|---|---|---|"
    )
    with Host("remote") as remote, Host("local") as local:
        remote.setenv(KERF_SERVER=server.address)
        for name, batch, runs in [("resnet50", 1, 3), ("densenet121", 1, 3), ("dlrm", 32, 300)]:
            model = corpus_model(name)
            net = model.transform().net
            contenders = [(local, "source", model.net), (remote, "net", net), (local, "net", net)]
            for host, key, contender in contenders:
                model.load(host, contender, key)
                model.check(host, batch, key)
            rounds = [[host.time_runs(key, runs) for host, key, _ in contenders] for _ in range(7)]
            cells = [f"{1000 * statistics.median(times):.3g} ms" for times in zip(*rounds)]
            print(f"| {name} | {batch} | {' | '.join(cells)} |")


def print_transforms(server, folder):
    print("\n| Net | Ops | `kerf transform` |\n|---|---|---|")
    jobs = [("densenet121", corpus_model("densenet121"), [])]
    for length in (10_000, 100_000):
        model = chain(length)
        for blocked in model.net.op[9::10]:
            blocked.type = "Sin"
        jobs.append(("FC and Relu chain, every tenth op blocked", model, ["--block-op", "Sin"]))
    for name, model, flags in jobs:
        seconds = transform_seconds(model, folder, server, *flags)
        print(f"| {name} | {len(model.net.op):,} | {seconds:.2f} s |")


with tempfile.TemporaryDirectory() as scratch, Kerfd(Path(scratch, "kerfd")) as kerfd:
    print_runs(kerfd)
    print_transforms(kerfd, Path(scratch))
