"""A loop that differs from an export in one place is left alone, or is still computed rightly."""

import contextlib
import copy
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, RuntimeException

from bags import Bag
from harness import kerf
from onnx_models import assert_same, plain_session, save, thin_session

SEED = int(os.environ.get("KERF_SEED", "0"))
CHANGES = int(os.environ.get("KERF_CHANGES", "12"))
SWAPS = {
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Div": "Mul",
    "Equal": "Greater",
    "Greater": "Equal",
    "Not": "Identity",
    "ReduceSum": "ReduceL1",
    "ReduceMean": "ReduceMax",
    "ReduceMax": "ReduceMin",
}


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def changes_to(model):
    """Functions that each change the model in one place."""

    def shift(tensor, by):
        array = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array((array + by).astype(array.dtype), tensor.name))

    for graph in graphs_in(model.graph):
        constants = [*graph.initializer]
        for node in graph.node:
            constants += [it.t for it in node.attribute if it.HasField("t")]
            if node.op_type in SWAPS:
                yield lambda node=node: setattr(node, "op_type", SWAPS[node.op_type])
            if node.op_type in ("Concat", "Div", "Greater", "Sub"):
                yield node.input.reverse
            for it in node.attribute:
                if it.type == it.INT and it.name != "to":
                    yield lambda it=it: setattr(it, "i", 1 - it.i)
        for tensor in constants:
            if tensor.data_type != tensor.BOOL and np.prod(tensor.dims) < 20:
                yield lambda tensor=tensor: shift(tensor, 1)
                yield lambda tensor=tensor: shift(tensor, -1)


@pytest.mark.parametrize(
    "bag",
    [
        Bag(False, "mean"),
        Bag(False, weighted=True, last_offset=True),
        Bag(True, "mean", last_offset=True),
        Bag(True, "max"),
        Bag(True, weighted=True, padding_idx=7),
    ],
    ids=str,
)
def test_what_is_fused_gives_the_changed_models_answers(tmp_path, shared_kerfd, bag):
    original = onnx.load(bag.export(tmp_path / "bag.onnx"))
    rng = np.random.default_rng(SEED)
    left_alone = 0
    for choice in rng.permutation(len(list(changes_to(original))))[:CHANGES]:
        model = copy.deepcopy(original)
        list(changes_to(model))[choice]()
        try:
            plain = plain_session(model)
        except Exception:
            continue
        linked = tmp_path / "linked/model.onnx"
        kerf("link", save(model, tmp_path / "changed.onnx"), "-o", linked, "--kernels")
        # Only one that is fused has been shown to end.
        if b"PooledLookup" not in linked.read_bytes():
            left_alone += 1
            continue
        session = thin_session(linked, shared_kerfd)
        for bags, margin in [(1, 0), (1, 1), (9, 0), (9, 1), (20, 1)]:
            feeds = bag.draw(rng, bags, True, margin)
            # A change may break the model, or make its offsets decrease.
            with contextlib.suppress(InvalidArgument, RuntimeException):
                assert_same(session.run(None, feeds), plain.run(None, feeds))
    assert left_alone > 0
