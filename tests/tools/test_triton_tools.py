"""Triton's own clients, over both protocols."""

import contextlib
import time

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness import Kerfd
from onnx_models import assert_same, deploy, floats, mlp, parse, plain_session, transform

X = floats(3, 40)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    with Kerfd(folder) as server:
        for seed in (1, 2):
            deploy(mlp(seed), folder, server, "org/mlp")
        text = """g (string[n] s, int64[2] unread) => (string[n] t, int64[1] size) {
            t = Identity(s)  size = Shape(s) }"""
        deploy(parse(text), folder, server, "words")
        random = parse("g (float[n] x) => (float[n] y) { h = Relu(x)  y = RandomNormalLike(h) }")
        transform(random, folder, server, "--model-id", "noisy")
        yield server


class Triton:
    def __init__(self, protocol, server):
        self.module = getattr(tritonclient, protocol)
        self.is_grpc = protocol == "grpc"
        options = {"channel_args": [("grpc.enable_http_proxy", 0)]} if self.is_grpc else {}
        self.client = self.module.InferenceServerClient(
            server.address if self.is_grpc else server.rest, **options
        )

    def ask(self, question, *arguments):
        """As JSON, in which gRPC's client has 64-bit numbers as strings."""
        return getattr(self.client, question)(
            *arguments, **({"as_json": True} if self.is_grpc else {})
        )

    def input(self, name, array, **options):
        tensor = self.module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        return tensor.set_data_from_numpy(array, **options)


@pytest.fixture(params=["grpc", "http"])
def triton(request, server):
    made = Triton(request.param, server)
    with contextlib.closing(made.client):
        yield made


def test_health_and_metadata(triton):
    client = triton.client
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert "statistics" in triton.ask("get_server_metadata")["extensions"]
    ready = [
        client.is_model_ready(*name)
        for name in [("org/mlp",), ("org/mlp", "1"), ("org/mlp", "3"), ("noisy",)]
    ]
    assert ready == [True, True, False, False]
    metadata = triton.ask("get_model_metadata", "org/mlp")
    assert (metadata["name"], metadata["versions"], metadata["platform"]) == (
        "org/mlp",
        ["1", "2"],
        "kerf_ort",
    )
    (x,) = metadata["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 40])


def test_inference_by_revision(triton):
    for version, seed in [("", 2), ("1", 1)]:
        result = triton.client.infer("org/mlp", [triton.input("x", X)], model_version=version)
        assert_same([result.as_numpy("y")], plain_session(mlp(seed)).run(None, {"x": X}))
    with pytest.raises(InferenceServerException, match="model 'other' is not known"):
        triton.client.infer("other", [triton.input("x", X)])


def test_strings(triton):
    words = np.array([b"\xff\0", "é".encode(), b""], object)
    result = triton.client.infer("words", [triton.input("s", words)])
    assert (result.as_numpy("t").tolist(), result.as_numpy("size").tolist()) == (
        words.tolist(),
        [3],
    )


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [False, True])
def test_json_binary_and_compressed_bodies(binary, compression, server):
    http = Triton("http", server)
    inputs = [
        http.input("s", np.array(["a", "é"], object), binary_data=binary),
        http.input("unread", np.arange(2)),
    ]
    outputs = [
        http.module.InferRequestedOutput(*each) for each in [("size", not binary), ("t", binary)]
    ]
    options = {
        "request_compression_algorithm": compression,
        "response_compression_algorithm": compression,
    }
    with contextlib.closing(http.client):
        result = http.client.async_infer(
            "words", inputs, outputs=outputs, request_id="r", **options
        ).get_result()
    assert result.get_response()["id"] == "r"
    assert result.as_numpy("t").tolist() == ([b"a", "é".encode()] if binary else ["a", "é"])
    assert result.as_numpy("size").tolist() == [2]


def test_the_configuration(triton):
    answer = triton.ask("get_model_config", "words", "1")
    config = answer["config"] if triton.is_grpc else answer
    assert (config["name"], config["backend"], config.get("max_batch_size", 0)) == (
        "words",
        "ort",
        0,
    )
    tensors = [
        (each["name"], each["data_type"], list(map(int, each["dims"])), each.get("optional", False))
        for each in config["input"] + config["output"]
    ]
    assert tensors == [
        ("s", "TYPE_STRING", [-1], False),
        ("unread", "TYPE_INT64", [2], True),
        ("t", "TYPE_STRING", [-1], False),
        ("size", "TYPE_INT64", [-1], False),
    ]


def test_the_repository_index(triton):
    answer = triton.ask("get_model_repository_index")
    models = answer["models"] if triton.is_grpc else answer
    states = [
        (m["name"], m["version"] if ":" not in m["name"] else "id", m["state"]) for m in models
    ]
    assert sorted(states) == [
        ("noisy", "1", "UNAVAILABLE"),
        ("noisy:0", "id", "READY"),
        ("org/mlp", "1", "READY"),
        ("org/mlp", "2", "READY"),
        ("words", "1", "READY"),
    ]
    assert ["RandomNormalLike" in m.get("reason", "") for m in models].count(True) == 1


def test_statistics(triton):
    def read():
        (stats,) = triton.ask("get_inference_statistics", "org/mlp", "2")["model_stats"]
        steps = {
            name: {key: int(step.get(key, 0)) for key in ("count", "ns")}
            for name, step in stats["inference_stats"].items()
        }
        return stats, steps

    _, before = read()
    for _ in range(2):
        triton.client.infer("org/mlp", [triton.input("x", X)])
    with pytest.raises(InferenceServerException):
        triton.client.infer("org/mlp", [triton.input("x", X[:, :4].copy())])
    stats, after = read()
    parts = ["queue", "compute_input", "compute_infer", "compute_output"]
    counts = {name: after[name]["count"] - before[name]["count"] for name in after}
    assert counts == {
        "success": 2,
        "fail": 1,
        "cache_hit": 0,
        "cache_miss": 0,
        **dict.fromkeys(parts, 2),
    }
    assert sum(after[part]["ns"] for part in parts) == after["success"]["ns"] > 0
    (batch,) = stats["batch_stats"]
    assert int(batch["batch_size"]) == 1
    totals = [stats["inference_count"], stats["execution_count"], batch["compute_infer"]["count"]]
    assert list(map(int, totals)) == 3 * [after["success"]["count"]]
    assert abs(int(stats["last_inference"]) / 1000 - time.time()) < 120
    for name, versions in [("org/mlp", 2), ("", 4)]:
        assert len(triton.ask("get_inference_statistics", name)["model_stats"]) == versions
