"""Caffe2 nets as files, for tests that have no Caffe2 in their own process."""

import json
import os

import pytest

from harness import BUILD, ROOT

CAFFE2_PYTHON = os.environ.get("KERF_CAFFE2_PYTHON", "")
RANKER = [ROOT / "examples/ranker/predict_net.pbtxt", "--spec", ROOT / "examples/ranker/spec.json"]
# Gives a wrong answer for any partition with a Sin in it.
FAULTY = {"name": "faulty", "library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}


def quoted(text):
    return json.dumps(text, ensure_ascii=False).replace("\\u001b", "\\033")


def op(kind, inputs, outputs, name=None, **arguments):
    fields = [f"type: {quoted(kind)}"]
    fields += [f"input: {quoted(blob)}" for blob in inputs]
    fields += [f"output: {quoted(blob)}" for blob in outputs]
    fields += [f"name: {quoted(name)}"] if name else []
    fields += [f'arg {{ name: "{key}" {value} }}' for key, value in arguments.items()]
    return f"op {{ {' '.join(fields)} }}\n"


def write(folder, ops, name="net.pbtxt"):
    (folder / name).write_text("".join(ops))
    return folder / name


def chain(folder, *kinds):
    """kerf's arguments for one op after another on `v0`, which is float32[batch<=4,8]."""
    ops = [op(kind, [f"v{i}"], [f"v{i + 1}"]) for i, kind in enumerate(kinds)]
    return [write(folder, ops), "--input", "v0=4,8", "--max-batch", "4"]


def corpus(name, folder):
    """kerf's arguments for a case, from its metadata alone."""
    case = ROOT / "tests/corpus" / name
    if not case.exists():
        case = ROOT.parent / "shared/corpus/caffe2" / name
    if not case.exists():
        pytest.skip(f"the published nets are not in ../shared/corpus ({name})")
    whole = json.loads((case / "case.json").read_text())
    spec = {key: whole[key] for key in ("max_batch_size", "max_seq_size")}
    for section in ("inputs", "weights"):
        spec[section] = {
            blob: {key: entry[key] for key in ("dtype", "dims", "values") if key in entry}
            for blob, entry in whole[section].items()
        }
    (folder / "spec.json").write_text(json.dumps(spec))
    return [case / "predict_net.pbtxt", "--spec", folder / "spec.json"]
