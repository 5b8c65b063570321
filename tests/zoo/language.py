"""Small transformers with seeded weights: an encoder, and decoders with a cache."""

import numpy as np
import torch
import transformers

from exports import ENTRIES, EXPORTERS, Entry, from_torch

WIDTH, HEADS, LAYERS, VOCABULARY = 128, 4, 2, 500
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
}
BOUNDS = ("--max-batch", 4, "--max-seq", 32)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(
            **SIZES, intermediate_size=256, attn_implementation="eager"
        )
        self.model = transformers.BertModel(config)

    def forward(self, input_ids, attention_mask):
        # As transformers makes it, in ops that both exporters take.
        dtype = self.model.dtype
        bias = (1 - attention_mask[:, None, None, :].to(dtype)) * torch.finfo(dtype).min
        result = self.model(input_ids, bias)
        return result.last_hidden_state, result.pooler_output


def encoder(dynamo, half=False):
    axes = {0: "batch", 1: "seq"}
    return from_torch(
        lambda: Encoder().half() if half else Encoder(),
        lambda: (torch.randint(VOCABULARY, (2, 7)), torch.ones(2, 7, dtype=torch.int64)),
        {"input_ids": axes, "attention_mask": axes},
        dynamo,
    )


def tokens(batch, length, mask_rows=None):
    rng = np.random.default_rng(batch + length)
    mask = np.arange(length) <= rng.integers(0, max(length, 1), (mask_rows or batch, 1))
    return {
        "input_ids": rng.integers(0, VOCABULARY, (batch, length)),
        "attention_mask": mask.astype("int64"),
    }


def sentences():
    return [
        tokens(1, 1),
        tokens(3, 9),
        tokens(4, 32),
        tokens(0, 5),
        tokens(2, 0),
        tokens(3, 9, mask_rows=1),
    ]


class Decoder(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="eager"
        )

    def forward(
        self, input_ids, attention_mask, past_key_0, past_value_0, past_key_1, past_value_1
    ):
        cache = transformers.DynamicCache([(past_key_0, past_value_0), (past_key_1, past_value_1)])
        # The cache's length is what the mask has beyond the new tokens.
        total = attention_mask.shape[1]
        positions = torch.arange(total - input_ids.shape[1], total)
        visible = (torch.arange(total) <= positions[:, None]) & attention_mask[
            :, None, None, :
        ].bool()
        bias = torch.where(visible, 0.0, torch.finfo(self.model.dtype).min).to(self.model.dtype)
        result = self.model(
            input_ids, attention_mask=bias, position_ids=positions[None], past_key_values=cache
        )
        return result.logits, *(
            part for layer in cache.layers for part in (layer.keys, layer.values)
        )


DECODERS = {
    "gpt2": transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0),
    "llama": transformers.LlamaConfig(**SIZES, intermediate_size=256),
}
CACHE = [f"past_{part}_{layer}" for layer in range(LAYERS) for part in ("key", "value")]


def step(batch, new, cached, dtype="float32"):
    rng = np.random.default_rng(new + cached)
    feeds = {
        "input_ids": rng.integers(0, VOCABULARY, (batch, new)),
        "attention_mask": np.ones((batch, cached + new), "int64"),
    }
    return feeds | {
        name: rng.standard_normal((batch, HEADS, cached, WIDTH // HEADS)).astype(dtype)
        for name in CACHE
    }


def steps():
    return [
        step(1, 1, 0),
        step(2, 9, 0),
        step(1, 1, 9),
        step(4, 1, 31),
        step(4, 32, 0),
        step(2, 3, 4),
        step(0, 1, 1),
    ]


def decoder(config, dynamo):
    # Older exports give the mask's length the name of the new tokens'.
    total = "past_seq + seq" if dynamo else "seq"
    return from_torch(
        lambda: Decoder(config),
        lambda: tuple(map(torch.from_numpy, step(2, 3, 5).values())),
        {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: total}}
        | {name: {0: "batch", 2: "past_seq"} for name in CACHE},
        dynamo,
    )


for exporter, dynamo in EXPORTERS.items():
    ENTRIES[f"bert-{exporter}"] = Entry(encoder(dynamo), sentences, BOUNDS)
    ENTRIES[f"bert-half-{exporter}"] = Entry(encoder(dynamo, half=True), sentences, BOUNDS)
    for name, config in DECODERS.items():
        ENTRIES[f"{name}-{exporter}"] = Entry(decoder(config, dynamo), steps, BOUNDS)
