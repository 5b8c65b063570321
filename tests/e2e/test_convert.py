"""`kerf convert`, judged by ONNX's checker and stock ONNX Runtime."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import PATIENCE, kerf, run_kerf
from models import OWN_CORPUS, corpus_model, mlp

CONVERTIBLE = sorted({path.name for path in OWN_CORPUS.iterdir()} - {"control_flow"})


def run_in_ort(path, batches):
    """Returns the names of the model's inputs, and its outputs for each batch."""
    # Bytes, since the two environments' NumPy versions cannot read each other's pickles.
    plain = [{n: (v.dtype.name, v.shape, v.tobytes()) for n, v in b.items()} for b in batches]
    command = [os.environ["KERF_ONNX_PYTHON"], Path(__file__).with_name("ort_process.py"), path]
    result = subprocess.run(
        command, input=pickle.dumps(plain), capture_output=True, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stderr.decode()
    names, runs = pickle.loads(result.stdout)
    return names, [[np.frombuffer(data, t).reshape(dims) for t, dims, data in run] for run in runs]


@pytest.mark.parametrize("name", [*CONVERTIBLE, "inception_v1"])
def test_a_converted_net_gives_caffe2s_answers(name, tmp_path):
    model, out = corpus_model(name), tmp_path / "model.onnx"
    kerf("convert", *model.write(tmp_path), "--weights", model.write_init_net(tmp_path), "-o", out)
    batches = [model.draw_inputs(batch) for batch in model.batches]
    names, runs = run_in_ort(out, batches)
    assert sorted(names) == sorted(batches[0])
    for inputs, outputs in zip(batches, runs):
        model.compare(dict(zip(model.net.external_output, outputs)), model.expected(inputs))


def test_without_an_init_net_the_weights_are_inputs(tmp_path):
    model, out = mlp(), tmp_path / "model.onnx"
    result = run_kerf("convert", *model.write(tmp_path), "-o", out)
    assert "takes 2 weights, such as 'w', as inputs" in result.stderr
    inputs = model.draw_inputs(9)
    _, ((y,),) = run_in_ort(out, [{**inputs, **model.weights}])
    model.compare({"y": y}, model.expected(inputs))


def test_the_ops_that_prevent_it_are_listed(tmp_path):
    out = tmp_path / "model.onnx"
    result = run_kerf("convert", *corpus_model("control_flow").write(tmp_path), "-o", out)
    assert result.returncode == 1
    assert "If (op 6): it runs nets of its own; While (op 11): it runs nets" in result.stderr
    assert not out.exists()
