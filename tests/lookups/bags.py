"""Pooled lookups as real PyTorch exports them, and inputs for those."""

import contextlib
import io
import logging
import warnings
from dataclasses import dataclass
from typing import Optional

import numpy as np
import torch

ROWS, WIDTH = 90, 12
logging.disable(logging.WARNING)


def export(module, feeds, path, dynamo, dynamic=True, **options):
    """`feeds` are the module's arguments by name. Their first dimensions vary if `dynamic`."""
    if dynamic and dynamo:
        options["dynamic_shapes"] = [{0: torch.export.Dim.DYNAMIC} for _ in feeds]
    elif dynamic:
        options["dynamic_axes"] = {name: {0: f"{name}_size"} for name in feeds}
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(map(torch.from_numpy, feeds.values())),
            path,
            input_names=list(feeds),
            dynamo=dynamo,
            external_data=False,
            **options,
        )
    return path


class Flat(torch.nn.EmbeddingBag):
    def forward(self, indices, offsets, weights=None):
        return super().forward(indices, offsets, weights)


class Square(torch.nn.EmbeddingBag):
    def forward(self, indices, weights=None):
        return super().forward(indices, per_sample_weights=weights)


@dataclass
class Bag:
    dynamo: bool
    mode: str = "sum"
    weighted: bool = False
    # Otherwise the indices are flat, and there are offsets.
    bag_size: Optional[int] = None
    last_offset: bool = False
    padding_idx: Optional[int] = None
    # If set, the export has fixed shapes for so many bags.
    batch: Optional[int] = None
    index_type: str = "int64"
    dtype: str = "float32"
    opset: Optional[int] = None

    def __str__(self):
        plain = Bag(self.dynamo)
        changed = [f"{k}={v}" for k, v in vars(self).items() if v != getattr(plain, k)]
        return "-".join(["dynamo" if self.dynamo else "torchscript", *changed])

    def module(self):
        torch.manual_seed(0)
        module = (Square if self.bag_size else Flat)(
            ROWS,
            WIDTH,
            mode=self.mode,
            include_last_offset=self.last_offset,
            padding_idx=self.padding_idx,
        )
        # A padding row that is not zeros shows if it is pooled.
        torch.nn.init.normal_(module.weight)
        return module.to(getattr(torch, self.dtype))

    def export(self, path):
        feeds, dynamic = self.draw(np.random.default_rng(0), 5), self.batch is None
        return export(self.module(), feeds, path, self.dynamo, dynamic, opset_version=self.opset)

    def draw(self, rng, bags, negative=False, margin=0):
        """`margin` indices come before the first bag and, if they can, after the last."""
        bags = self.batch or bags
        dims = [bags, self.bag_size] if self.bag_size else [3 * bags]
        indices = rng.integers(ROWS, size=dims)
        if self.padding_idx is not None:
            indices[rng.random(dims) < 0.5] = self.padding_idx % ROWS
        indices -= ROWS * (negative & (rng.random(dims) < 0.5))
        feeds = {"indices": indices.astype(self.index_type)}
        if not self.bag_size:
            end = len(indices) - margin
            inner = np.sort(rng.choice(np.arange(margin, end + 1, 2), max(bags - 1, 0)))
            offsets = [*[margin][:bags], *inner, *[end] * self.last_offset]
            feeds["offsets"] = np.array(offsets, self.index_type)
        if self.weighted:
            feeds["weights"] = rng.standard_normal(dims).astype(self.dtype)
        return feeds
