"""A DLRM in PyTorch: dense features and bags of ids, their pairwise products, and a score."""

from __future__ import annotations

import logging
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

DENSE = 13


class Shape(NamedTuple):
    tables: int
    rows: int
    width: int
    bag_size: int
    # Otherwise each table is an Embedding, whose rows the model sums itself.
    embedding_bags: bool = True

    def draw(self, batch: int, seed: int) -> dict[str, Any]:
        rng = np.random.default_rng(seed)
        feeds: dict[str, Any] = {"dense": rng.standard_normal((batch, DENSE), "float32")}
        for table in range(self.tables):
            ids = rng.integers(self.rows, size=(batch, self.bag_size))
            feeds[f"ids{table}"] = ids.ravel() if self.embedding_bags else ids
            if self.embedding_bags:
                feeds[f"offsets{table}"] = np.arange(batch) * self.bag_size
        return feeds


def layers(*sizes: int) -> list[Any]:
    return [it for pair in pairwise(sizes) for it in (torch.nn.Linear(*pair), torch.nn.ReLU())]


class Dlrm(torch.nn.Module):  # type: ignore[misc] # The linters' environment has no PyTorch.
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.tables = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(shape.rows, shape.width, mode="sum")
            if shape.embedding_bags
            else torch.nn.Embedding(shape.rows, shape.width)
            for _ in range(shape.tables)
        )
        for table in self.tables:
            torch.nn.init.uniform_(table.weight, -0.1, 0.1)
        row, column = torch.tril_indices(shape.tables + 1, shape.tables + 1, offset=-1)
        self.register_buffer("pairs", row * (shape.tables + 1) + column)
        self.bottom = torch.nn.Sequential(*layers(DENSE, 512, 256, shape.width))
        self.top = torch.nn.Sequential(*layers(shape.width + len(row), 512, 256, 1)[:-1])

    def forward(self, dense: Any, *sparse: Any) -> Any:
        if self.shape.embedding_bags:
            pooled = [table(*sparse[2 * i : 2 * i + 2]) for i, table in enumerate(self.tables)]
        else:
            pooled = [table(ids).sum(1) for table, ids in zip(self.tables, sparse)]
        own = self.bottom(dense)
        features = torch.stack([own, *pooled], 1)
        products = torch.bmm(features, features.transpose(1, 2)).flatten(1)
        return self.top(torch.cat([own, products[:, self.pairs]], 1)).sigmoid()


def export(shape: Shape, path: Path, dynamo: bool = False) -> Path:
    torch.manual_seed(0)
    feeds = shape.draw(batch=3, seed=0)
    sizes = {name: "batch" if len(value) == 3 else f"{name}_size" for name, value in feeds.items()}
    dense, *sparse = ({0: torch.export.Dim(size)} for size in sizes.values())
    logging.disable(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Dlrm(shape).eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            input_names=list(feeds),
            output_names=["score"],
            dynamo=dynamo,
            verbose=False,
            dynamic_axes=None if dynamo else {name: {0: size} for name, size in sizes.items()},
            dynamic_shapes=(dense, tuple(sparse)) if dynamo else None,
        )
    return path
