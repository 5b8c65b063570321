"""kerfd's RPCs through stock gRPC, which shows every status and never sends a call again."""

import functools
import hashlib
import subprocess

import grpc
import numpy as np
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from harness import PATIENCE, ROOT

DATATYPES = {"float32": "FP32", "int32": "INT32", "int64": "INT64", "bool": "BOOL"}
PIECE = 16 << 20


@functools.cache
def _methods():
    image = subprocess.check_output(["buf", "build", "--output", "-#format=binpb"], cwd=ROOT)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(image).file:
        pool.Add(file)
    services = ("kerf.v1.CompilerService", "inference.GRPCInferenceService")
    return {m.name: m for name in services for m in pool.FindServiceByName(name).methods}


def reason_of(error):
    return dict(error.trailing_metadata()).get("kerf-reason")


def without_weights(model):
    """The model as a Transform request has it, and its weights' bytes by digest."""
    stripped, weights = onnx.ModelProto(), {}
    stripped.CopyFrom(model)
    for tensor in stripped.graph.initializer:
        digest = hashlib.sha256(tensor.raw_data).hexdigest()
        weights[digest] = tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.metadata_props.add(key="kerf.sha256", value=digest)
    return stripped.SerializeToString(), weights


class Rpc:
    def __init__(self, server, token=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(server.address, options)
        self._metadata = [("authorization", f"Bearer {token}")] if token else []

    def start(self, name, /, *pieces, timeout=PATIENCE, **fields):
        """Returns a future, or a stream. `pieces` are the fields of each message of an upload."""
        method = _methods()[name]
        request, response = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        kind = self._channel.stream_unary if pieces else self._channel.unary_unary
        if method.server_streaming:
            kind = self._channel.unary_stream
        path = f"/{method.containing_service.full_name}/{name}"
        stub = kind(path, request.SerializeToString, response.FromString)
        sent = (request(**piece) for piece in pieces) if pieces else request(**fields)
        begin = stub if method.server_streaming else stub.future
        return begin(sent, timeout=timeout, metadata=self._metadata)

    def call(self, name, /, *pieces, **fields):
        return self.start(name, *pieces, **fields).result()

    def upload(self, weights):
        pieces = []
        for digest, data in weights.items():
            pieces.append({"sha256": digest, "size": len(data), "data": data[:PIECE]})
            pieces += [{"data": data[at : at + PIECE]} for at in range(PIECE, len(data), PIECE)]
        self.call("UploadWeights", *pieces)

    def deploy(self, model_id, stripped, weights, **fields):
        """For callers by name. `stripped` and `weights` are as without_weights returns them."""
        request = {"onnx_model": stripped, "by_name": True, "finish_explicitly": True, **fields}
        pending = self.call("Transform", model_id=model_id, **request).pending_id
        if not pending:
            return
        missing = self.call("FindMissingWeights", sha256=weights).sha256
        if missing:
            self.upload({digest: weights[digest] for digest in missing})
        finished = self.call("FinishTransform", model_id=model_id, pending_id=pending)
        assert not finished.missing_sha256

    def start_run(self, name, feeds, version="", **options):
        inputs = [
            {"name": key, "datatype": DATATYPES[value.dtype.name], "shape": value.shape}
            for key, value in feeds.items()
        ]
        return self.start(
            "ModelInfer",
            model_name=name,
            model_version=version,
            inputs=inputs,
            raw_input_contents=[value.tobytes() for value in feeds.values()],
            **options,
        )

    def run(self, name, feeds, version=""):
        """For a graph whose outputs are float32."""
        response = self.start_run(name, feeds, version).result()
        return [
            np.frombuffer(data, np.float32).reshape(output.shape)
            for output, data in zip(response.outputs, response.raw_output_contents)
        ]

    def refusal(self, name, feeds, **options):
        error = self.start_run(name, feeds, **options).exception()
        assert error is not None, "the run succeeded"
        return error
