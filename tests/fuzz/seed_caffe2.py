"""Writes seeds for the fuzz targets into a folder, from the tests' Caffe2 nets."""

import json
import sys
import tempfile
from pathlib import Path

import op_cases
from models import argument

seeds = Path(sys.argv[1])


def write(target, name, data):
    (seeds / target).mkdir(parents=True, exist_ok=True)
    (seeds / target / f"caffe2-{name}").write_bytes(data)


for index, kind in enumerate(sorted(op_cases.CASES)):
    model = op_cases.model_of(kind, [index])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        backend = {"name": "b", "payload": ["onnx", "netdef"][index % 2]}
        (folder / "config.json").write_text(json.dumps({"backends": [backend]}))
        flags = ["--offload-lookups", "--config", folder / "config.json", "--debug", folder]
        for op in model.transform(*flags).net.op:
            if op.type == "Onnxifi":
                write("payload", kind, argument(op, "onnx_model").s)
        write("text_form", kind, (folder / "2-shapes.txt").read_bytes())
    # The import target reads a blob's type from its name.
    names = {
        name: " ".join([("i" if "int" in entry["dtype"] else "f") + name, *map(str, entry["dims"])])
        for name, entry in {**model.spec["inputs"], **model.spec["weights"]}.items()
    }
    for op in model.net.op:
        op.input[:] = [names.get(name, name) for name in op.input]
    del model.net.external_input[:]
    write("caffe2_import", kind, model.net.SerializeToString())
