"""Writes seeds for the fuzz targets into a folder, from the tests' ONNX models."""

import os
import sys
import tempfile
from pathlib import Path

import onnx

from harness import kerf
from onnx_models import parse, save
from test_bounds import CASES, CONSTANTS, SIZES
from test_conformance import DATA
from test_graphs import FUNCTIONS, NESTED

seeds = Path(sys.argv[1])


def write(target, name, data):
    (seeds / target).mkdir(parents=True, exist_ok=True)
    (seeds / target / f"onnx-{name}").write_bytes(data)


models = [parse(FUNCTIONS, ir=9, local=1), parse(NESTED, weights={"w": (1,), "own": (1,)})]
for ops, _ in CASES:
    text = f"g (float[batch, seq, 4] x) => (y) {{ {SIZES}  {ops} }}"
    models.append(parse(text, weights=CONSTANTS))
for index, model in enumerate(models):
    write("onnx_import", index, model.SerializeToString())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_DATA_HOME"] = name
        kerf(
            "transform", save(model, folder / "m.onnx"), "-o", folder / "t.onnx", "--debug", folder
        )
        write("text_form", index, (folder / "2-shapes.txt").read_bytes())
        for node in onnx.load(folder / "t.onnx").graph.node:
            if node.op_type == "Onnxifi":
                write(
                    "payload", index, onnx.helper.get_node_attr_value(node, "onnx_model").raw_data
                )
for path in DATA.glob("node/*/model.onnx"):
    if path.stat().st_size < 1000:
        write("onnx_import", path.parent.name, path.read_bytes())
