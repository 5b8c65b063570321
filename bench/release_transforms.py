"""A transform with new bounds, beside the last release."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

from measure import RpcTimer, alternate, fresh_kerfd, heading, release_build, row, speedup
from transforms import request_for

from harness import BUILD
from models import Model, corpus_model


def with_new_bounds(model: Model, timer: RpcTimer, bounds: Iterator[int]) -> float:
    return timer.time(request_for(model, next(bounds)))[0]


def main() -> None:
    model = corpus_model("densenet121")
    with contextlib.ExitStack() as stack:
        turns = []
        for build in (release_build(), BUILD):
            server, _ = stack.enter_context(fresh_kerfd(build))
            timer = stack.enter_context(RpcTimer("transform", server.address))
            turns.append(functools.partial(with_new_bounds, model, timer, itertools.count(2)))
            turns[-1]()
        released, ours = alternate(11, *turns)
    heading("Beside the last release", "Release")
    row("A first transform of DenseNet-121 with new bounds", released, ours, speedup)


if __name__ == "__main__":
    main()
