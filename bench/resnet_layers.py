"""ResNet-50 under the names of timm's weights, for both ONNX and Caffe2."""

from __future__ import annotations

from typing import NamedTuple


class Layer(NamedTuple):
    op: str  # ONNX's type.
    inputs: list[str]
    output: str
    kernel: int = 0
    stride: int = 1


def resnet50_layers() -> list[Layer]:
    """From "image" to "logits"."""
    layers: list[Layer] = []

    def add(op: str, *inputs: str, kernel: int = 0, stride: int = 1) -> str:
        output = "logits" if op == "Gemm" else f"{op.lower()}{len(layers)}"
        layers.append(Layer(op, list(inputs), output, kernel, stride))
        return output

    def convolve(x: str, conv: str, norm: str, kernel: int, stride: int = 1) -> str:
        x = add("Conv", x, f"{conv}.weight", kernel=kernel, stride=stride)
        statistics = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{name}" for name in statistics))

    x = add("MaxPool", add("Relu", convolve("image", "conv1", "bn1", 7, 2)), kernel=3, stride=2)
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if block == 0 and stage > 1 else 1
            y = add("Relu", convolve(x, f"{name}.conv1", f"{name}.bn1", 1))
            y = add("Relu", convolve(y, f"{name}.conv2", f"{name}.bn2", 3, stride))
            y = convolve(y, f"{name}.conv3", f"{name}.bn3", 1)
            if block == 0:
                x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 1, stride)
            x = add("Relu", add("Add", y, x))
    add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias")
    return layers
