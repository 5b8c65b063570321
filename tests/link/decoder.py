"""SmolLM2-135M with its published weights at 4 bits, as a folder for onnxruntime-genai."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from library_process import call
from test_real_models import download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = 32
CONTEXT = 4096


def read_bfloat16(path):
    """The tensors of a safetensors file, by name."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(bytes(data[8:start]))

    def read(name):
        first, last = header[name]["data_offsets"]
        halves = data[start + first : start + last].view("<u2").reshape(header[name]["shape"])
        return (halves.astype(np.uint32) << 16).view(np.float32)

    return read


class Llama:
    def __init__(self, config, read):
        self.config, self.read = config, read
        self.head = config["hidden_size"] // config["num_attention_heads"]
        self.nodes, self.weights = [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs[0]

    def linear(self, x, name, **options):
        weight = self.read(f"model.{name}.weight")
        blocks = weight.reshape(len(weight), -1, BLOCK)
        extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2)[..., None], 2)
        scales = np.where(extreme == 0, 1, extreme / -8).astype(np.float32)
        steps = np.clip(np.rint(blocks / scales) + 8, 0, 15).astype(np.uint8)
        packed = steps[..., ::2] | steps[..., 1::2] << 4
        return self.op(
            "MatMulNBits",
            x,
            self.constant(packed),
            self.constant(scales.ravel()),
            domain="com.microsoft",
            K=weight.shape[1],
            N=len(weight),
            bits=4,
            block_size=BLOCK,
            accuracy_level=4,
            **options,
        )

    def norm(self, x, name):
        scale = self.constant(self.read(f"model.{name}.weight"))
        return self.op(
            "SimplifiedLayerNormalization", x, scale, epsilon=self.config["rms_norm_eps"]
        )

    def layer(self, x, index, shared):
        name = f"layers.{index}"
        normed = self.norm(x, f"{name}.input_layernorm")
        attended = self.op(
            "GroupQueryAttention",
            *(self.linear(normed, f"{name}.self_attn.{it}_proj") for it in "qkv"),
            *cache("past_key_values", index),
            *shared,
            outputs=[f"attended{index}", *cache("present", index)],
            domain="com.microsoft",
            num_heads=self.config["num_attention_heads"],
            kv_num_heads=self.config["num_key_value_heads"],
            do_rotary=1,
        )
        x = self.op("Add", x, self.linear(attended, f"{name}.self_attn.o_proj"))
        normed = self.norm(x, f"{name}.post_attention_layernorm")
        gate, up = (self.linear(normed, f"{name}.mlp.{it}_proj") for it in ("gate", "up"))
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("Add", x, self.linear(gated, f"{name}.mlp.down_proj"))

    def model(self):
        config, one = self.config, self.constant(np.array([1]))
        angles = np.arange(CONTEXT)[:, None] / config["rope_theta"] ** (
            np.arange(0, self.head, 2) / self.head
        )
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", one, keepdims=0), one)
        total = self.op("Gather", self.op("Shape", "attention_mask"), self.constant(1))
        shared = [self.op("Cast", it, to=TensorProto.INT32) for it in (last, total)]
        shared += [self.constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]
        x = self.op("Gather", self.constant(self.read("model.embed_tokens.weight")), "input_ids")
        layers = range(config["num_hidden_layers"])
        for index in layers:
            x = self.layer(x, index, shared)
        self.linear(self.norm(x, "norm"), "embed_tokens", outputs=["logits"])

        def caches(prefix, length):
            dims = ["batch", config["num_key_value_heads"], length, self.head]
            return [
                declare(name, TensorProto.FLOAT, dims) for i in layers for name in cache(prefix, i)
            ]

        declare = helper.make_tensor_value_info
        inputs = [
            declare("input_ids", TensorProto.INT64, ["batch", "new"]),
            declare("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *caches("past_key_values", "past"),
        ]
        outputs = [
            declare("logits", TensorProto.FLOAT, ["batch", "new", config["vocab_size"]]),
            *caches("present", "total"),
        ]
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def cache(prefix, layer):
    return [f"{prefix}.{layer}.key", f"{prefix}.{layer}.value"]


def build(folder):
    Path(folder).mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(download(REPOSITORY, name), folder)
    config = json.loads(download(REPOSITORY, "config.json").read_text())
    llama = Llama(config, read_bfloat16(download(REPOSITORY, "model.safetensors")))
    onnx.save(
        llama.model(), folder / "model.onnx", save_as_external_data=True, location="model.onnx.data"
    )
    sizes = ("hidden_size", "num_attention_heads", "num_hidden_layers", "num_key_value_heads")
    decoder = {
        "filename": "model.onnx",
        "head_size": llama.head,
        **{it: config[it] for it in sizes},
    }
    ids = {it: config[it] for it in ("bos_token_id", "eos_token_id", "pad_token_id", "vocab_size")}
    settings = {
        "model": {"type": "llama", "context_length": CONTEXT, "decoder": decoder, **ids},
        "search": {"max_length": CONTEXT, "past_present_share_buffer": True},
    }
    (folder / "genai_config.json").write_text(json.dumps(settings))
    return folder


def generate(folder, tokens):
    return call("generate", str(folder), "Once upon a", tokens)
