"""`kerf convert` and `kerf link`, judged by ONNX's checker and stock ONNX Runtime."""

import os
import pickle
import subprocess
import sys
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


def check_in_ort(out, model):
    batches = [model.draw_inputs(batch) for batch in model.batches]
    names, runs = run_in_ort(out, batches)
    assert sorted(names) == sorted(batches[0])
    for inputs, outputs in zip(batches, runs):
        model.compare(dict(zip(model.net.external_output, outputs)), model.expected(inputs))


@pytest.mark.parametrize("command", ["convert", "link"])
@pytest.mark.parametrize("name", [*CONVERTIBLE, "inception_v1"])
def test_a_converted_net_gives_caffe2s_answers(name, command, tmp_path):
    model, out = corpus_model(name), tmp_path / "model.onnx"
    files = [*model.write(tmp_path), "--weights", model.write_init_net(tmp_path)]
    # ONNX's checker refuses hard links.
    kerf(command, *files, "-o", out, *(["--copy"] if command == "link" else []))
    check_in_ort(out, model)


def test_a_net_whose_weights_a_server_holds_links_by_its_name(kerfd, tmp_path):
    model, out = corpus_model("dlrm"), tmp_path / "model.onnx"
    net = [*model.write(tmp_path), "--model-id", "m", "--server", kerfd.address]
    link = ["link", "--model", "m", "--server", kerfd.address, "-o", out, "--copy"]
    assert "give the init net" in run_kerf("link", *net, "-o", out).stderr
    transform = ["transform", *net, "-o", tmp_path / "offloaded.pb"]
    kerf(*transform)
    assert "its weights were not given" in run_kerf(*link).stderr
    weights = ["--weights", model.write_init_net(tmp_path), "--out-weights", tmp_path / "rest.pb"]
    kerf(*transform, *weights)
    assert "compiled by the server" in kerf(*link)
    check_in_ort(out, model)


def test_verify_holds_a_linked_net_to_caffe2(tmp_path):
    model = corpus_model("dlrm")
    files = [*model.write(tmp_path), "--weights", model.write_init_net(tmp_path)]
    printed = kerf("verify", *files, "--link", "--caffe2-python", sys.executable)
    assert "and the linked model on onnxruntime" in printed
    assert "The outputs agree" in printed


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
