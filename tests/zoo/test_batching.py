"""Published models as today's exporters write them: their requests are joined in kerfd."""

import numpy as np
import pytest
import torch
import torchvision
import transformers

from exports import EXPORTERS, from_torch
from harness import BUILD
from joined import Joined
from onnx_models import floats

TEXT = {
    "minilm": (transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2"),
    "distilbert": (transformers.AutoModel, "distilbert/distilbert-base-uncased"),
    "cross-encoder": (
        transformers.AutoModelForSequenceClassification,
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ),
}
VISION = {
    "resnet": torchvision.models.resnet18,
    "torchvision-vit": lambda: torchvision.models.VisionTransformer(
        224, 32, 2, 4, 64, 128, representation_size=8
    ),
    "vit": lambda: First(
        transformers.ViTModel.from_pretrained("google/vit-base-patch16-224", num_hidden_layers=2)
    ),
}


class First(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs, attention_mask=None):
        mask = {} if attention_mask is None else {"attention_mask": attention_mask}
        return self.model(inputs, **mask)[0]


def exported(name, export):
    """Exports are slow, so they stay in the build folder."""
    path = BUILD / "zoo" / f"batching-{name}" / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        export(path)
    return path


def tokens(batch, length):
    rng = np.random.default_rng([batch, length])
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"input_ids": rng.integers(30_000, size=mask.shape), "attention_mask": np.int64(mask)}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", TEXT)
def test_an_encoder(one_slot, tmp_path, name, exporter):
    kind, repository = TEXT[name]
    export = from_torch(
        lambda: First(kind.from_pretrained(repository)),
        lambda: tuple(map(torch.from_numpy, tokens(3, 7).values())),
        {input: {0: "batch", 1: "seq"} for input in tokens(1, 1)},
        EXPORTERS[exporter],
    )
    flags = ["--max-batch", 8, "--max-seq", 64, "--pad", "input_ids=0,attention_mask=0"]
    joined = Joined(exported(f"{name}-{exporter}", export), tmp_path, one_slot, *flags)
    joined.check([tokens(1, 30), tokens(3, 28), tokens(2, 31)])


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", VISION)
def test_an_image_model(one_slot, tmp_path, name, exporter):
    def make():
        model = VISION[name]()
        # torchvision's head starts as zeros.
        for parameter in getattr(model, "heads", torch.nn.Identity()).parameters():
            torch.nn.init.normal_(parameter)
        return model

    export = from_torch(
        make, lambda: (torch.randn(2, 3, 224, 224),), {"images": {0: "batch"}}, EXPORTERS[exporter]
    )
    joined = Joined(exported(f"{name}-{exporter}", export), tmp_path, one_slot)
    joined.check([{"images": floats(batch, 3, 224, 224, seed=batch)} for batch in (1, 3, 2)])
