"""Backends that name another ONNX Runtime and its providers."""

import json
import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest

from harness import BUILD, PATIENCE, kerf
from onnx_models import floats, mlp, parse, transform
from test_real_models import LIGHT, MINILM_BOUNDS, minilm, tokens, with_seeded_weights
from tuning import Tuned, cosine, layers, rows

PREFIX = Path(os.environ["KERF_PROVIDERS"])
RUNTIME = str(next(PREFIX.glob("lib/*/site-packages/onnxruntime/capi/libonnxruntime.so.*")))
RELEASE = RUNTIME.rpartition(".so.")[2]
PLUGIN = str(next(PREFIX.glob("lib/*/site-packages/onnxruntime_ep_webgpu/*.so")))
NEWEST = {"name": "newest", "runtime": RUNTIME}
WEBGPU = {"name": "gpu", "runtime": RUNTIME, "providers": [{"name": "WebGPU", "library": PLUGIN}]}


@pytest.fixture
def _lavapipe(monkeypatch, tmp_path):
    """Only the Vulkan loader comes from that environment, and finds the rest by itself."""
    (tmp_path / "vulkan").mkdir()
    (tmp_path / "vulkan/libvulkan.so.1").symlink_to(PREFIX / "lib/libvulkan.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "vulkan"))
    monkeypatch.setenv(
        "VK_DRIVER_FILES", str(next(PREFIX.glob("share/vulkan/icd.d/lvp_icd*.json")))
    )
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


def check_minilm(folder, server):
    return transform(minilm(), folder, server, *MINILM_BOUNDS).check(tokens(1, 9), tokens(2, 17))


def check_resnet50(folder, server):
    (path,) = [path for path in LIGHT if path.stem == "light_resnet50"]
    thin = transform(with_seeded_weights(onnx.load(path)), folder, server)
    return thin.check({"gpu_0/data_0": floats(1, 3, 224, 224)}, tolerance=1e-3)


@pytest.mark.parametrize("check", [check_minilm, check_resnet50])
def test_the_newest_release(check, configured, tmp_path):
    server = configured(backends=[NEWEST])
    assert check(tmp_path, server).ops == ["Onnxifi"]
    (graph,) = server.graphs()
    assert graph["backend_version"] == f"onnxruntime-{RELEASE}"
    assert list(graph["provider_nodes"]) == ["CPUExecutionProvider"]


@pytest.mark.usefixtures("_lavapipe")
@pytest.mark.parametrize("check", [check_minilm, check_resnet50])
def test_webgpu_takes_most_nodes(check, configured, tmp_path):
    server = configured(backends=[WEBGPU, {"name": "ort"}])
    assert check(tmp_path, server).ops == ["Onnxifi"]
    (graph,) = server.graphs()
    nodes = {name: int(count) for name, count in graph["provider_nodes"].items()}
    on_gpu = nodes["WebGpuExecutionProvider"]
    assert on_gpu > 0.6 * sum(nodes.values())
    listing = kerf("graphs", "--server", server.address)
    assert f"has {on_gpu} nodes on WebGpuExecutionProvider" in listing


@pytest.mark.parametrize("order", [1, -1])
def test_each_backend_keeps_its_own_release(order, configured, tmp_path):
    server = configured(backends=[NEWEST, {"name": "ort"}][::order])
    for name in ("newest", "ort"):
        transform(mlp(), tmp_path, server, "--backend", name).check({"x": floats(2, 40)})
    versions = {graph["backend"]: graph["backend_version"] for graph in server.graphs()}
    assert versions["newest"] == f"onnxruntime-{RELEASE}" != versions["ort"]


def test_it_offloads_an_opset_that_the_bundled_one_lacks(configured, shared_kerfd, tmp_path):
    model = parse("g (float[n] x) => (int32[n] y) { y = BitCast<to=6>(x) }", opset=26, ir=10)
    assert transform(model, tmp_path, shared_kerfd).ops == ["BitCast"]
    server = configured(backends=[NEWEST])
    assert transform(model, tmp_path, server, "--model-id", "m").ops == ["Onnxifi"]


def test_its_errors_name_the_op(configured, tmp_path):
    model = parse(
        """g (float[n] x) => (float[2, m] y) {
        s = Constant<value_ints=[2, -1]>() [fold] y = Reshape(x, s) }"""
    )
    thin = transform(model, tmp_path, configured(backends=[NEWEST])).check({"x": floats(4)})
    with pytest.raises(Exception, match=r"fold.*cannot be reshaped"):
        thin.session().run(None, {"x": floats(3)})


def test_it_is_tuned_like_any_backend(configured, tmp_path):
    tuned = Tuned(
        layers(),
        rows(),
        tmp_path,
        configured(backends=[{"name": "ort"}, NEWEST]),
        "--min-cosine",
        0.9,
    )
    assert {"newest float32", "newest block8"} <= set(tuned.candidates)
    (answer,) = tuned.choose("block8", "newest").transform().session().run(None, rows(seed=5))
    assert 0.999 < cosine(answer, *tuned.plain.run(None, rows(seed=5))) < 1 - 1e-7


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"runtime": "missing.so"}, 'cannot load its "runtime": .*missing.so'),
        ({"runtime": PLUGIN}, "is not ONNX Runtime's library"),
        (
            {"runtime": RUNTIME, "providers": [{"name": "CUDA", "options": {"device_id": "0"}}]},
            "cannot load provider 'CUDA'",
        ),
        (
            {"runtime": RUNTIME, "providers": [{"name": "TensorRT"}]},
            "cannot load provider 'TensorRT'",
        ),
        ({"providers": [{"name": "Abacus"}]}, "cannot load provider 'Abacus'"),
        (
            {"runtime": RUNTIME, "providers": [{"name": "X", "library": "no.so"}]},
            "cannot load provider 'X'",
        ),
        (
            {"runtime": RUNTIME, "providers": [{"name": "CUDA", "library": PLUGIN}]},
            "cannot load provider 'CUDA': its library",
        ),
        ({"providers": [{}]}, 'each provider needs a "name"'),
        (
            {"providers": [{"name": "CUDA", "options": {"device_id": 0}}]},
            '"device_id" must be a string',
        ),
        ({"runtime": RUNTIME, "library": "x.so", "layout": "onnx"}, "are for ONNX Runtime"),
    ],
)
def test_what_cannot_load_keeps_the_server_from_starting(entry, message, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"backends": [{"name": "gpu", **entry}, {"name": "ort"}]}))
    command = [BUILD / "bin/kerfd", "--config", config, "--store", tmp_path / "store"]
    command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert re.search(message, result.stderr), result.stderr
