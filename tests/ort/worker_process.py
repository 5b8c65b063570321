"""A worker as servers run them: with its own gRPC, threads and forks. Fails by its exit status."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

library, source, thin, *steps = sys.argv[1:]
session = None


def options():
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = 1
    return result


def check(batch):
    feeds = {"x": np.random.default_rng(batch).standard_normal((batch, 40), "float32")}
    np.testing.assert_allclose(session.run(None, feeds), plain.run(None, feeds), atol=1e-4)


def use_grpc():
    import grpc

    with grpc.insecure_channel(
        os.environ["KERF_SERVER"], [("grpc.enable_http_proxy", 0)]
    ) as channel:
        serving = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)
    assert serving == b"\x08\x01"


plain = onnxruntime.InferenceSession(source, options())
for step in steps:
    if step == "grpc":
        use_grpc()
    elif step == "open":
        with_ops = options()
        with_ops.register_custom_ops_library(library)
        session = onnxruntime.InferenceSession(thin, with_ops)
    elif step == "run":
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(check, range(1, 100)))
    elif step == "fork":
        # The child does the remaining steps first, and then the parent does.
        if (child := os.fork()) != 0:
            assert os.waitpid(child, 0)[1] == 0
    else:
        sys.exit(f"there is no step {step}")
print(onnxruntime.__version__)
