"""Requests for PyTorch's models, joined in kerfd."""

import numpy as np
import pytest
import torch

import dlrm
from bags import ROWS, Bag, export
from crowd import outputs_of
from joined import Joined
from onnx_models import assert_same, floats

BATCHES = (2, 1, 5, 3)
FORMS = [{}, {"last_offset": True}, {"bag_size": 4}, {"weighted": True}, {"mode": "mean"}]


@pytest.mark.parametrize(
    "bag", [Bag(dynamo, **form) for dynamo in (False, True) for form in FORMS], ids=str
)
def test_bags_stay_with_their_requests(one_slot, tmp_path, bag):
    joined, rng = (
        Joined(bag.export(tmp_path / "bag.onnx"), tmp_path, one_slot),
        np.random.default_rng(0),
    )
    joined.check([bag.draw(rng, bags) for bags in BATCHES])
    if not bag.bag_size:
        # Indices that are in no bag would fall into another request's.
        joined.check([bag.draw(rng, 2, margin=margin) for margin in (0, 1, 0, 1)], runs=3)


def test_bad_offsets_and_indices_fail_their_own_callers(one_slot, tmp_path):
    joined = Joined(Bag(False).export(tmp_path / "bag.onnx"), tmp_path, one_slot)
    sent = [([1, 2], [0, 1]), ([1, 2], [0, 3]), ([], [0]), ([3, ROWS], [0]), ([4, 5, 6], [0, 0])]
    requests = [
        {"indices": np.int64(indices), "offsets": np.int64(offsets)} for indices, offsets in sent
    ]
    with joined.gathering(requests[0]):
        futures = [joined.add(feeds) for feeds in requests]
    assert "offset 3 of bag 1" in futures[1].details()
    assert f"index {ROWS} at position 1" in futures[3].details()
    for i in (0, 2, 4):
        assert_same(outputs_of(futures[i]), joined.plain.run(None, requests[i]))


@pytest.mark.parametrize(("dynamo", "embedding_bags"), [(False, True), (True, True), (True, False)])
def test_a_dlrm(one_slot, tmp_path, dynamo, embedding_bags):
    shape = dlrm.Shape(3, ROWS, 8, 4, embedding_bags)
    joined = Joined(dlrm.export(shape, tmp_path / "dlrm.onnx", dynamo), tmp_path, one_slot)
    joined.check([shape.draw(batch, seed) for seed, batch in enumerate(BATCHES)])


class VisionTransformer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = torch.nn.Conv2d(3, 16, 4, stride=4)
        self.token, self.places = (torch.nn.Parameter(torch.randn(1, n, 16)) for n in (1, 5))
        self.block = torch.nn.TransformerEncoderLayer(
            16, 4, 32, activation="gelu", batch_first=True
        )

    def forward(self, images):
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.token.expand(images.shape[0], -1, -1), patches], 1)
        return self.block(tokens + self.places)[:, 0]


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_vision_transformer(one_slot, tmp_path, dynamo):
    path = export(
        VisionTransformer(), {"images": floats(2, 3, 8, 8)}, tmp_path / "vit.onnx", dynamo
    )
    Joined(path, tmp_path, one_slot).check(
        [{"images": floats(n, 3, 8, 8, seed=n)} for n in BATCHES]
    )
