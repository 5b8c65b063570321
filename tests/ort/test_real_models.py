"""Published models, from Hugging Face and from the onnx package."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper

import onnx_models
from harness import PATIENCE, ROOT
from onnx_models import Observer, floats, without_bound

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
MINILM_BOUNDS = ("--max-batch", 32, "--max-seq", 256)


def download(repository, file):
    try:
        return Path(hf_hub_download(repository, file))
    except OSError as error:
        pytest.skip(f"cannot download {repository}: {error}")


def minilm(file="model.onnx"):
    return download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")


def tokens(batch, length):
    rng = np.random.default_rng(batch * 1000 + length)
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {
        "input_ids": rng.integers(0, 30_000, (batch, length)),
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (batch, length)),
    }


def test_minilm_matches_at_every_size_with_one_compile(kerfd, tmp_path):
    thin = onnx_models.transform(minilm(), tmp_path, kerfd, *MINILM_BOUNDS)
    assert thin.ops == ["Onnxifi"]
    assert thin.path.stat().st_size < 200_000
    thin.check(*itertools.starmap(tokens, itertools.product((1, 3, 32), (1, 17, 256))))
    assert kerfd.compiles == 1
    for batch, length, message in [(33, 4, "33 in dimension 0.*32"), (1, 257, "257 in dim.*256")]:
        with pytest.raises(Exception, match=f"has size {message}"):
            thin.session().run(None, tokens(batch, length))


@pytest.mark.parametrize("blocked", ["Sqrt", "Softmax"])
def test_the_int8_minilm_has_the_same_answers_when_it_is_cut(blocked, transform):
    thin = transform(minilm("model_quantized.onnx"), *MINILM_BOUNDS, "--block-op", blocked)
    assert thin.check(tokens(3, 40)).ops.count("Onnxifi") > 6


def test_minilm_has_an_exact_bound_for_every_tensor(shapes):
    observer = Observer(onnx.load(minilm()))
    assert without_bound(shapes(minilm(), *MINILM_BOUNDS)) == []
    bounds = shapes(minilm(), "--max-batch", 5, "--max-seq", 37)
    observer.check(bounds, tokens(2, 9))
    largest = observer.check(bounds, tokens(5, 37))
    assert largest == {name: bounds[name]["dims"] for name in largest}


def test_minilm_matches_when_cut_at_each_softmax(transform):
    thin = transform(minilm(), *MINILM_BOUNDS, "--block-op", "Softmax")
    assert thin.ops == ["Onnxifi", "Softmax"] * 6 + ["Onnxifi"]
    thin.check(tokens(1, 1), tokens(3, 50), tokens(32, 256))


def test_quantized_minilm(transform, shapes):
    path = minilm("model_quantized.onnx")
    assert transform(path, *MINILM_BOUNDS).check(tokens(1, 7), tokens(4, 60)).ops == ["Onnxifi"]
    bounds = shapes(path, *MINILM_BOUNDS)
    assert without_bound(bounds) == []
    Observer(onnx.load(path)).check(bounds, tokens(4, 60))


def test_kokoro(transform, shapes):
    path = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1, 150, (1, 8))
    feeds = {"input_ids": ids, "style": floats(1, 256) / 10, "speed": np.ones(1, np.float32)}
    thin = transform(path, "--max-seq", 512).check(feeds, tolerance=1e-3)
    assert thin.ops == ["Onnxifi"]
    # The audio's length depends on the durations that the model predicts.
    assert "waveform" in thin.report["partitions"][0]["unbounded"]
    Observer(onnx.load(path)).check(shapes(path, "--max-seq", 8), feeds)


def test_a_piper_voice(transform, shapes):
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

    def speech(length):
        return {
            "input": np.random.default_rng(length).integers(1, 100, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.array([0, 1, 0], np.float32),  # No noise, at the normal speed.
        }

    thin = transform(path, "--max-batch", 1, "--max-seq", 200)
    thin.check(speech(3), speech(40), tolerance=1e-3)
    assert thin.reasons == {"RandomNormalLike": "it draws random numbers"}
    observer, bounds = Observer(onnx.load(path)), shapes(path, "--max-batch", 1, "--max-seq", 12)
    for length in (1, 3, 12):
        observer.check(bounds, speech(length))


def with_seeded_weights(model):
    """A light model fills its weights with one constant, by ConstantOfShape ops."""
    rng = np.random.default_rng(0)
    graph = model.graph
    sizes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    variances = {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        dims, name = sizes[node.input[0]], node.output[0]
        weight = rng.standard_normal(dims, "float32") / np.float32(np.sqrt(np.prod(dims[1:])))
        weight = np.abs(weight) + 1 if name in variances else weight
        graph.initializer.append(numpy_helper.from_array(weight, name))
        graph.input.append(onnx.helper.make_tensor_value_info(name, 1, dims.tolist()))
        graph.node.remove(node)
    return model


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_a_light_model(path, kerfd, tmp_path):
    model = with_seeded_weights(onnx.load(path))
    thin = onnx_models.transform(model, tmp_path, kerfd)
    (data,) = thin.session().get_inputs()
    feeds = {data.name: floats(*data.shape)}
    assert thin.check(feeds, tolerance=1e-3).ops == ["Onnxifi"]
    bounds = onnx_models.shapes(thin.source, kerfd)
    # ONNX's inference leaves the mask of an old Dropout without a shape.
    masks = {node.output[-1] for node in model.graph.node if node.op_type == "Dropout"}
    assert set(without_bound(bounds)) <= masks
    Observer(model).check(bounds, feeds)


def test_the_readmes_workers_take_less_memory_with_kerfd():
    minilm()
    command = [sys.executable, ROOT / "examples/minilm_workers.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    without, shared = [float(line.split()[-2]) for line in result.stdout.splitlines()[-2:]]
    assert shared < without
