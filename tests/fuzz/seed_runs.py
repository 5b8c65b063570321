"""Writes a store with the tests' ONNX models into a folder, and run requests for them as seeds."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from harness import ROOT, Kerfd
from onnx_models import floats, parse, transform
from test_bounds import CASES, CONSTANTS, SIZES
from test_limits import HAZARDS

seeds = Path(sys.argv[1])
(seeds / "run_request").mkdir(parents=True, exist_ok=True)
DATATYPES = {"float32": "FP32", "int64": "INT64", "int32": "INT32"}


def write(name, feeds, typed):
    text = f'model_name: "{name}:0"'
    for key, array in feeds.items():
        datatype = DATATYPES[array.dtype.name]
        field = datatype.lower().replace("int32", "int")
        contents = f"contents {{ {field}_contents: {array.ravel().tolist()} }}" if typed else ""
        shape = list(array.shape)
        text += f' inputs {{ name: "{key}" datatype: "{datatype}" shape: {shape} {contents} }}'
        if not typed:
            escaped = "".join(f"\\{byte:03o}" for byte in array.tobytes())
            text += f' raw_input_contents: "{escaped}"'
    command = ["protoc", f"-I{ROOT}/proto", "--encode=inference.ModelInferRequest"]
    encoded = subprocess.check_output([*command, "inference/inference.proto"], input=text.encode())
    (seeds / "run_request" / f"{name}-{typed}").write_bytes(encoded)


models = [(parse(text), {n: np.array(v) for n, v in good.items()}) for text, good, *_ in HAZARDS]
for ops, _ in CASES:
    model = parse(f"g (float[batch, seq, 4] x) => (y) {{ {SIZES}  {ops} }}", weights=CONSTANTS)
    models.append((model, {"x": floats(1, 2, 4)}))
limits = {"run_memory_bytes": 100 << 20, "run_seconds": 1, "compile_memory_bytes": 0}
with Kerfd(seeds / "kerfd") as server:
    (seeds / "kerfd/config.json").write_text(json.dumps({"limits": limits}))
    for index, (model, feeds) in enumerate(models):
        flags = ["--model-id", index, "--max-batch", 3, "--max-seq", 7]
        transform(model, seeds / "kerfd/models", server, *flags)
        for typed in (False, True):
            write(index, feeds, typed)
