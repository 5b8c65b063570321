"""PyTorch's EmbeddingBag, from both of its exporters."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from bags import ROWS, Bag, export
from harness import PATIENCE, ROOT, kerf
from onnx_models import assert_same, plain_session

POOLINGS = [("sum", False), ("sum", True), ("mean", False), ("max", False)]
INPUTS = [{}, {"last_offset": True}, {"bag_size": 4}]
# The TorchScript exporter refuses padding_idx.
EXPORTERS = [(False, None), (True, None), (True, 7)]
BAGS = [
    Bag(dynamo, mode, weighted, padding_idx=padding, **inputs)
    for (dynamo, padding), (mode, weighted), inputs in itertools.product(
        EXPORTERS, POOLINGS, INPUTS
    )
]
for dynamo in (False, True):
    BAGS += [
        Bag(dynamo, "mean", batch=1),
        Bag(dynamo, "max", batch=3, last_offset=True),
        Bag(dynamo, "mean", batch=3, bag_size=4),
        Bag(dynamo, "sum", batch=300, bag_size=4),
        Bag(dynamo, "mean", batch=2000, bag_size=5),
        Bag(dynamo, weighted=True, dtype="float16"),
        Bag(dynamo, "max", dtype="float16"),
    ]
BAGS += [Bag(False, mode, opset=opset) for mode in ("sum", "mean") for opset in (11, 13, 17)]
# Plain ONNX Runtime opens neither exporter's version of the other.
BAGS += [
    Bag(True, weighted=True, index_type="int32", last_offset=True),
    Bag(False, "mean", index_type="int32", bag_size=4),
]
BAGS += [Bag(True, "mean", padding_idx=-1), Bag(True, padding_idx=0, batch=3, bag_size=4)]


@pytest.mark.parametrize("bag", BAGS, ids=str)
def test_an_export_is_fused_and_gives_the_same_answers(fuse, tmp_path, bag):
    fused = fuse(bag.export(tmp_path / "bag.onnx"))
    assert len(fused.lookups) == 1
    assert not {"Loop", "SequenceEmpty"} & set(fused.ops)
    rng, tolerance = np.random.default_rng(1), 2e-3 if bag.dtype == "float16" else 1e-5
    for bags, negative, margin in itertools.product([1, 2, 9], [False, True], [0, 1]):
        fused.check(bag.draw(rng, bags, negative, margin), tolerance)


@pytest.mark.parametrize("bag", [Bag(False), Bag(False, "max", last_offset=True)], ids=str)
def test_a_batch_of_no_bags(fuse, tmp_path, bag):
    (result,) = fuse(bag.export(tmp_path / "bag.onnx")).check(bag.draw(np.random.default_rng(), 0))
    assert len(result) == 0


@pytest.mark.parametrize("dynamo", [False, True])
def test_what_pytorch_refuses_is_an_error_that_names_it(fuse, tmp_path, dynamo):
    fused = fuse(Bag(dynamo, weighted=True).export(tmp_path / "bag.onnx"))
    nodes = onnx.load(fused.source).graph.node
    last = [node.name for node in nodes if node.op_type in ("Loop", "ConcatFromSequence")][-1]
    good = {
        "indices": np.array([1, 2, 3]),
        "offsets": np.array([0, 2]),
        "weights": np.ones(3, "float32"),
    }
    for name, value, words in [
        (
            "indices",
            [1, ROWS, 3],
            f"index {ROWS} at position 1 is outside its table of {ROWS} rows",
        ),
        ("offsets", [0, 4], "offset 4 of bag 1 is not from 0 to 3"),
        ("offsets", [2, 1], "offset 1 of bag 1 is not from 2 to 3"),
        ("weights", np.ones(2, "float32"), "there are 2 weights for 3 indices"),
    ]:
        fused.check_refused({**good, name: np.array(value)}, f"'{last}': {words}")
    fused.check(good)


def test_an_export_with_external_data(fuse, tmp_path):
    model = onnx.load(Bag(dynamo=True).export(tmp_path / "whole.onnx"))
    onnx.save(model, tmp_path / "bag.onnx", save_as_external_data=True, size_threshold=70)
    assert fuse(tmp_path / "bag.onnx").poolings == ["sum"]


class Ranker(torch.nn.Module):
    """Three tables, and then one whose weights come from the others."""

    def __init__(self):
        super().__init__()
        modes = ("sum", "mean", "max", "sum")
        self.tables = torch.nn.ModuleList(torch.nn.EmbeddingBag(ROWS, 16, mode=m) for m in modes)
        self.top = torch.nn.Linear(48, 4)

    def forward(self, indices, offsets, recent):
        pooled = [table(indices[:, i], offsets) for i, table in enumerate(self.tables[:3])]
        return self.tables[3](recent, per_sample_weights=self.top(torch.cat(pooled, 1)).tanh())


@pytest.mark.parametrize("dynamo", [False, True])
def test_tables_that_do_not_depend_on_each_other_are_one_op(fuse, tmp_path, dynamo):
    rng = np.random.default_rng(0)
    feeds = {
        "indices": rng.integers(ROWS, size=(7, 3)),
        "offsets": np.array([0, 2, 5]),
        "recent": rng.integers(ROWS, size=(3, 4)),
    }
    ranker = Ranker()
    fused = fuse(export(ranker, feeds, tmp_path / "ranker.onnx", dynamo))
    assert fused.poolings == ["sum", "mean", "maximum", "weighted sum"]
    assert [len(node.output) for node in fused.nodes if node.op_type == "PooledLookup"] == [3, 1]
    in_pytorch = ranker(*map(torch.from_numpy, feeds.values())).detach().numpy()
    assert_same(fused.check(feeds), [in_pytorch])

    text = kerf("explain", fused.source)
    assert "Fused: 4 pooled lookups, for kerf's own kernel" in text
    assert "  fused    tables.0.weight (sum), tables.1.weight (mean)," in text
    assert "run 'kerf link --kernels'" in text


@pytest.mark.parametrize("bag", [Bag(False, "max"), Bag(True, last_offset=True)], ids=str)
@pytest.mark.parametrize("flags", [[], ["--link", "--kernels"]], ids=["thin", "linked"])
def test_verify_draws_valid_offsets(tmp_path, bag, flags):
    assert "The outputs agree" in kerf("verify", bag.export(tmp_path / "bag.onnx"), *flags)


def test_without_the_flag_a_linked_model_needs_no_library(fuse, tmp_path):
    bag = Bag(dynamo=False)
    fused = fuse(bag.export(tmp_path / "bag.onnx"))
    with pytest.raises(Exception, match=r"ai\.kerf\.kernels:PooledLookup"):
        plain_session(fused.linked)
    kerf("link", fused.source, "-o", fused.linked)
    feeds = bag.draw(np.random.default_rng(0), 3)
    assert_same(plain_session(fused.linked).run(None, feeds), fused.plain.run(None, feeds))


def test_the_demo():
    command = [sys.executable, ROOT / "examples/pytorch_ranker.py"]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert output.count("with the same scores") == 2
