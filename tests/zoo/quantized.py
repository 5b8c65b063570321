"""Each format of ONNX Runtime's quantizer, and its float16 converter and transformer optimizer."""

import onnx
import torch
import torchvision
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

import language
from exports import ENTRIES, Entry, from_torch
from vision import images


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(32, 64, batch_first=True), torch.nn.Linear(64, 80)

    def forward(self, images):
        return self.head(self.lstm(images)[0])


def classifier(architecture):
    def make():
        # The exporter merges equal biases, and the quantizer then fails.
        model = architecture()
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter, std=0.1)
        return model

    export = from_torch(make, lambda: (torch.rand(2, 3, 64, 64),), {"images": {0: "batch"}}, False)
    return Entry(export, images((1, 3, 64, 64), (4, 3, 64, 64), (0, 3, 64, 64)), ("--max-batch", 4))


SOURCES = {
    "resnet": classifier(torchvision.models.resnet18),
    "mobilenet": classifier(torchvision.models.mobilenet_v3_small),
    "bert": ENTRIES["bert-script"],
    "llama": ENTRIES["llama-script"],
    "lstm": Entry(
        from_torch(Recurrent, lambda: (torch.rand(1, 5, 32),), {"images": {1: "seq"}}, False),
        images((1, 1, 32), (1, 16, 32)),
        ("--max-seq", 16),
    ),
}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, all_feeds):
        self._feeds = iter(all_feeds[:2])

    def get_next(self):
        return next(self._feeds, None)


def static(**options):
    return lambda source, path, feeds: quantization.quantize_static(
        source, path, Calibration(feeds), **options
    )


def dynamic(**options):
    return lambda source, path, _: quantization.quantize_dynamic(source, path, **options)


def blocks(**options):
    def convert(source, path, _):
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, **options)
        quantizer.process()
        quantizer.model.save_model_to_file(path)

    return convert


def half(source, path, _):
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def fused(source, path, _):
    optimizer.optimize_model(source, "bert", language.HEADS, language.WIDTH).save_model_to_file(
        path
    )


OPERATORS = {"quant_format": QuantFormat.QOperator}
UNSIGNED = {"activation_type": QuantType.QUInt8}
FORMATS = {
    "qdq": (static(), "resnet mobilenet bert"),
    "qdq-uint8-channels": (static(**UNSIGNED, per_channel=True), "resnet bert"),
    "qdq-int16": (
        static(activation_type=QuantType.QInt16, extra_options={"UseQDQContribOps": True}),
        "resnet",
    ),
    "operators": (static(**OPERATORS), "resnet mobilenet bert"),
    "operators-uint8": (static(**OPERATORS, **UNSIGNED), "resnet mobilenet"),
    "dynamic": (dynamic(), "bert llama lstm"),
    "dynamic-uint8": (dynamic(weight_type=QuantType.QUInt8), "resnet bert"),
    "4bit": (blocks(), "bert llama"),
    "4bit-int8-sums": (blocks(accuracy_level=4, is_symmetric=True), "bert llama"),
    "4bit-tables": (blocks(op_types_to_quantize=("MatMul", "Gather"), accuracy_level=4), "llama"),
    "4bit-qdq": (blocks(quant_format=QuantFormat.QDQ), "bert llama"),
    "float16": (half, "resnet bert llama"),
    "fused": (fused, "bert"),
}


def converted(entry, convert):
    def export(path):
        source = path.with_name("float32.onnx")
        entry.export(source)
        convert(str(source), str(path), entry.feeds())

    return Entry(export, entry.feeds, entry.flags)


for kind, (convert, names) in FORMATS.items():
    for name in names.split():
        ENTRIES[f"{name}-{kind}"] = converted(SOURCES[name], convert)
