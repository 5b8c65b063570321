"""Clients that know nothing of kerf, and the protos that others generate theirs from."""

import shutil
import subprocess

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness import PATIENCE, ROOT
from onnx_models import assert_same, floats, mlp, parse, plain_session, transform

# The protocol's field for each type that has one.
TYPED_FIELDS = {
    "bool": ("bool", "bool_contents"),
    "int8": ("int8", "int_contents"),
    "int16": ("int16", "int_contents"),
    "int32": ("int32", "int_contents"),
    "int64": ("int64", "int64_contents"),
    "uint8": ("uint8", "uint_contents"),
    "uint16": ("uint16", "uint_contents"),
    "uint32": ("uint32", "uint_contents"),
    "uint64": ("uint64", "uint64_contents"),
    "float32": ("float", "fp32_contents"),
    "float64": ("double", "fp64_contents"),
}
DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def client(shared_kerfd, tmp_path_factory):
    transform(
        mlp(), tmp_path_factory.mktemp("mlp"), shared_kerfd, "--model-id", "mlp", "--max-batch", 8
    )
    with triton.InferenceServerClient(shared_kerfd.address, channel_args=DIRECT) as client:
        yield client


def raw(name, array):
    tensor = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array)


def test_liveness_readiness_and_metadata(client):
    assert (client.is_server_live(), client.is_server_ready()) == (True, True)
    assert client.get_server_metadata().name == "kerf"
    metadata = client.get_model_metadata("mlp:0", as_json=True)
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["-1", "40"]}]
    assert metadata["outputs"] == [{"name": "y", "datatype": "FP32", "shape": ["-1", "30"]}]
    assert client.is_model_ready("mlp:0")
    assert client.is_model_ready("mlp:0", metadata["versions"][0])
    assert not client.is_model_ready("mlp:1")


def test_inference_with_raw_contents(client):
    x = floats(3, 40)
    wanted = [triton.InferRequestedOutput("y")]
    result = client.infer("mlp:0", [raw("x", x)], outputs=wanted, request_id="mine")
    assert result.get_response().id == "mine"
    assert_same([result.as_numpy("y")], plain_session(mlp()).run(None, {"x": x}))
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.* 9.* 8"):
        client.infer("mlp:0", [raw("x", floats(9, 40))])
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        client.infer("other:0", [raw("x", x)])


@pytest.mark.parametrize("dtype", TYPED_FIELDS)
def test_inference_with_typed_contents(dtype, client, shared_kerfd, tmp_path):
    element, field = TYPED_FIELDS[dtype]
    model = parse(f"g ({element}[n, 3] x) => ({element}[3, n] y) {{ y = Transpose(x) }}")
    transform(model, tmp_path, shared_kerfd, "--model-id", dtype)
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo("float32")
    x = np.array([[0, 1, 2], [limits.min, limits.max, 0]], dtype)
    request = service_pb2.ModelInferRequest(model_name=f"{dtype}:0")
    tensor = request.inputs.add(name="x", datatype=np_to_triton_dtype(x.dtype), shape=x.shape)
    getattr(tensor.contents, field).extend(x.ravel().tolist())
    with grpc.insecure_channel(shared_kerfd.address, DIRECT) as channel:
        response = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    np.testing.assert_array_equal(triton.InferResult(response).as_numpy("y"), x.T, strict=True)


def test_the_baseline_catches_a_breaking_change(tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    shutil.copy(ROOT / "buf.yaml", tmp_path)
    proto = tmp_path / "proto/kerf/v1/compiler.proto"
    proto.write_text(proto.read_text().replace("string backend = 7;", "string backend = 700;"))
    command = ["buf", "breaking", "--against", "proto/baseline.binpb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 100
    assert len(result.stdout.splitlines()) == 1
    assert 'field "7" with name "backend"' in result.stdout
