"""Real text for MiniLM and photographs for ResNet-50. No two requests share a token or a crop."""

from __future__ import annotations

import re
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import skimage.data
import skimage.transform
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

Request = dict[str, Any]
CLS, SEP = 101, 102
PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field")


def texts(count: int, batch: int, length: int) -> list[Request]:
    """From Python's language reference."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    prose = re.sub(r"[^\w.,']+", " ", " ".join(dict.fromkeys(topics.values())))
    tokens = np.array(tokenizer.encode(prose, add_special_tokens=False).ids)
    pieces = tokens[: len(tokens) // (length - 2) * (length - 2)].reshape(-1, length - 2)
    chosen = np.random.default_rng(0).choice(pieces, (count, batch), replace=False)
    framed = np.pad(chosen, [(0, 0), (0, 0), (1, 1)], constant_values=[(0, 0), (0, 0), (CLS, SEP)])
    return [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        for ids in framed
    ]


def photographs(count: int) -> list[Request]:
    """Random crops of those that scikit-image comes with, normalized as for ImageNet."""
    rng = np.random.default_rng(0)
    images = [getattr(skimage.data, name)() / 255 for name in PHOTOGRAPHS]
    requests = []
    for index in range(count):
        image = images[index % len(images)]
        side = rng.integers(150, min(image.shape[:2]))
        top, left = (rng.integers(size - side) for size in image.shape[:2])
        crop = skimage.transform.resize(image[top : top + side, left : left + side], (224, 224))
        crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        requests.append({"image": crop.transpose(2, 0, 1)[None].astype(np.float32, order="C")})
    return requests
