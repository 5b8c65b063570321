"""Uses a build as its callers do, in the same way for a release and for the build under test."""

import base64
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np

from harness import BUILD, PATIENCE, kerf


def flags():
    """By command, as its help lists them."""
    commands = re.findall(r"^  ([a-z]+)  ", kerf("--help"), re.M)
    helps = {f"kerf {command}": kerf(command, "--help") for command in commands}
    helps["kerf"] = kerf("--help")
    helps["kerfd"] = subprocess.check_output([BUILD / "bin/kerfd", "--help"], text=True)
    first_columns = {
        command: re.findall(r"^ {2,12}((?:-\w, +)?--?[a-z][\w,-]*)", text, re.M)
        for command, text in helps.items()
    }
    return {
        command: sorted({flag for column in columns for flag in re.findall(r"-[\w-]+", column)})
        for command, columns in first_columns.items()
    }


def metrics(server):
    """Each one's type, and the values of each of its labels."""
    text = server.get("/metrics")
    found = {
        name: {"type": kind, "labels": {}}
        for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.M)
    }
    for series, labels in re.findall(r"^(\w+)\{(.*)\} \S+$", text, re.M):
        metric = found.get(series) or found[series.rpartition("_")[0]]
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            values = metric["labels"].setdefault(label, [])
            # Versions change, and so may a histogram's buckets.
            if label not in ("version", "le") and value not in values:
                values.append(value)
    return found


def install_headers(prefix):
    """Installs what find_package(kerf) needs, and returns the headers' paths."""
    command = ["cmake", "--install", BUILD, "--prefix", prefix, "--component", "development"]
    subprocess.run(command, check=True, timeout=PATIENCE)
    root = prefix / "include/kerf"
    return sorted(str(path.relative_to(root)) for path in root.rglob("*.h"))


def names(server):
    """For the tenant of $KERF_TOKEN."""
    listing = json.loads(kerf("graphs", "--json", "--server", server.address))
    versions = [
        {key: name[key] for key in ("model_id", "position", "version", "latest")}
        for graph in listing["graphs"]
        for name in graph["names"]
    ]
    awaiting = [f"{name['model_id']}:{name['position']}" for name in listing["awaiting_weights"]]
    return {
        "versions": sorted(versions, key=lambda version: tuple(version.values())),
        "awaiting_weights": sorted(awaiting),
    }


def run_by_name(server, name, x, version=""):
    token = os.environ.get("KERF_TOKEN")
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    request = {
        "model_name": name,
        "model_version": version,
        "inputs": [{**tensor, "contents": {"fp32_contents": x.ravel().tolist()}}],
    }
    header = ["-H", f"authorization: Bearer {token}"] if token else []
    result = server.grpcurl(
        "inference.GRPCInferenceService/ModelInfer", request=request, flags=header
    )
    assert result.returncode == 0, result.stderr
    response = json.loads(result.stdout)
    (output,), (data,) = response["outputs"], response["raw_output_contents"]
    return np.frombuffer(base64.b64decode(data), "float32").reshape(list(map(int, output["shape"])))


def run_in_caffe2(folder, nets, library, server=None):
    """Returns each net's answer. See caffe2_process.py."""
    variables = {"LD_LIBRARY_PATH": str(BUILD / "lib/kerf" / library)}
    variables["KERF_SERVER"] = server.address if server else ""
    script = Path(__file__).with_name("caffe2_process.py")
    answers = subprocess.check_output(
        [os.environ["KERF_CAFFE2_PYTHON"], script, *nets],
        cwd=folder,
        env={**os.environ, **variables},
        timeout=PATIENCE,
    )
    return [np.array(answer, "float32") for answer in json.loads(answers.splitlines()[-1])]
