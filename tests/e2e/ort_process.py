"""Checks an ONNX model and runs it in stock ONNX Runtime, over pickles on stdio."""

import pickle
import sys

import numpy as np
import onnx
import onnxruntime

onnx.checker.check_model(sys.argv[1], full_check=True)
session = onnxruntime.InferenceSession(sys.argv[1])
runs = []
for batch in pickle.load(sys.stdin.buffer):
    feeds = {name: np.frombuffer(data, t).reshape(dims) for name, (t, dims, data) in batch.items()}
    runs.append([(v.dtype.name, v.shape, v.tobytes()) for v in session.run(None, feeds)])
pickle.dump(([value.name for value in session.get_inputs()], runs), sys.stdout.buffer, protocol=4)
