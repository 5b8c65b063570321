"""Many clients at batch 1: joined in kerfd, against one plain session that they share."""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import numpy as np
import onnxruntime
from matplotlib import pyplot
from measure import alternate, fresh_kerfd, heading, row
from onnx_nets import Net, both_sides, minilm

import onnx_models
from harness import ROOT, Kerfd

CLIENTS = 32
TURN_SECONDS = 2
Feeds = dict[str, Any]
Serve = Callable[[Feeds], object]


def mlp() -> Net:
    """100 MB, in six layers."""
    width, layers = 2048, range(6)
    body = " ".join(f"m{i} = MatMul(x{i}, w{i})  x{i + 1} = Relu(m{i})" for i in layers)
    weights = {f"w{i}": onnx_models.floats(width, width, seed=i) / 32 for i in layers}
    model = onnx_models.parse(
        f"g (float[batch, {width}] x0) => (float[batch, {width}] x6) {{ {body} }}", weights=weights
    )
    return Net("MLP", model, {"x0": onnx_models.floats(1, width)}, ("--max-batch", "32"))


def sentences(lengths: Sequence[int]) -> list[Feeds]:
    rng = np.random.default_rng(0)
    drawn = (rng.integers(30_000, size=(1, length)) for length in rng.choice(lengths, 997))
    return [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        for ids in drawn
    ]


def sessions(net: Net, server: Kerfd, folder: Path) -> tuple[Serve, Serve]:
    """The plain one and the thin one."""
    plain, thin = both_sides(net, server, folder)
    ours = onnx_models.thin_session(thin.path, server)
    return partial(onnxruntime.InferenceSession(plain.path).run, None), partial(ours.run, None)


def closed_loop(serve: Serve, requests: list[Feeds], clients: int = CLIENTS) -> float:
    """Requests a second, when each client sends its next as soon as it has an answer."""
    time.sleep(0.2)  # The last turn's threads spin for a while.
    start, numbers = time.perf_counter(), itertools.count()

    def client(_: int) -> None:
        while time.perf_counter() - start < TURN_SECONDS:
            serve(requests[next(numbers) % len(requests)])

    with ThreadPoolExecutor(clients) as threads:
        list(threads.map(client, range(clients)))
    return next(numbers) / (time.perf_counter() - start)


def open_loop(serve: Serve, requests: list[Feeds], rate: float) -> tuple[float, float]:
    """The median and the 99th percentile in milliseconds, from when each request was due. They
    arrive at random, whether or not earlier ones have been answered."""
    gaps = np.random.default_rng(0).exponential(1 / rate, max(300, int(rate * TURN_SECONDS)))

    def latency(due: float, feeds: Feeds) -> float:
        serve(feeds)
        return 1000 * (time.perf_counter() - due)

    with ThreadPoolExecutor(4 * CLIENTS) as threads:
        futures = []
        for due, feeds in zip(time.perf_counter() + np.cumsum(gaps), itertools.cycle(requests)):
            time.sleep(max(0, due - time.perf_counter()))
            futures.append(threads.submit(latency, due, feeds))
    times = [future.result() for future in futures]
    return median(times), quantiles(times, n=100)[-1]


def compare(work: str, sides: tuple[Serve, Serve], requests: list[Feeds]) -> list[float]:
    plain, ours = alternate(5, *(partial(closed_loop, serve, requests) for serve in sides))
    row(work, plain, ours, unit="runs/s")
    return [median(plain), median(ours)]


def plot(
    axes: Any, title: str, sides: tuple[Serve, Serve], requests: list[Feeds], most: list[float]
) -> list[str]:
    """Each side is offered shares of its own greatest throughput. Returns the rows of a table."""
    lines = []
    for name, colour, serve, capacity in zip(
        ["Plain ONNX Runtime", "kerf"], ["C1", "C0"], sides, most
    ):
        rates = [share * capacity for share in (0.15, 0.35, 0.55, 0.75, 0.9)]
        medians, tails = zip(*(open_loop(serve, requests, rate) for rate in rates))
        axes.plot(rates, medians, "o-", color=colour, label=f"{name}, median")
        axes.plot(rates, tails, "o--", color=colour, label=f"{name}, 99th percentile")
        cells = (f"{rate:,.0f}/s: {a:.3g}, {b:.3g}" for rate, a, b in zip(rates, medians, tails))
        lines.append(f"| {title}, {name} | {' | '.join(cells)} |")
    axes.set(
        title=title, xlabel="Requests offered a second", ylabel="Milliseconds", yscale="log", xlim=0
    )
    axes.grid(alpha=0.3)
    return lines


def compare_alone(net: Net, joining: Serve, requests: list[Feeds], folder: Path) -> None:
    (folder / "off.json").write_text(json.dumps({"batching": False}))
    with Kerfd(folder / "off", "--config", folder / "off.json") as server:
        sides = sessions(net, server, folder / "off")[1], joining
        rates = alternate(9, *(partial(closed_loop, serve, requests, 1) for serve in sides))
    off, on = ([1 / rate for rate in each] for each in rates)
    row(net.name, off, on)


def main() -> None:
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    with fresh_kerfd() as (server, folder):
        os.environ["XDG_DATA_HOME"] = str(folder)
        dense, encoder = mlp(), minilm()
        padded = encoder._replace(
            name="padded",
            flags=(*encoder.flags, "--pad", ",".join(f"{it}=0" for it in encoder.feeds)),
        )
        of_mlp, of_minilm, of_padded = (
            sessions(it, server, folder) for it in (dense, encoder, padded)
        )
        short, mixed = sentences([16]), sentences(range(8, 65))
        heading(f"{CLIENTS} clients at batch 1", "One plain session")
        most_of_mlp = compare("A 100 MB MLP", of_mlp, [dense.feeds])
        most_of_minilm = compare("MiniLM at 16 tokens", of_minilm, short)
        compare("MiniLM at 8 to 64 tokens, with `--pad`", of_padded, mixed)
        heading("One client alone", "Batching off")
        compare_alone(encoder, of_minilm[1], short, folder)
        lines = plot(left, "A 100 MB MLP", of_mlp, [dense.feeds], most_of_mlp)
        lines += plot(right, "MiniLM at 16 tokens", of_minilm, short, most_of_minilm)
    print(
        "\n| Load: median, 99th percentile in ms | 15% | 35% | 55% | 75% | 90% |\n"
        + "|---" * 6
        + "|",
        *lines,
        sep="\n",
    )
    left.legend(fontsize="small")
    figure.savefig(ROOT / "docs/latency.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
