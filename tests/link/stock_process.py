"""Stock ONNX Runtime with its default options, and nothing of kerf's. See linked_models.run_in."""

import pickle
import sys
from pathlib import Path

import onnxruntime


def private_bytes():
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def run(path, feeds):
    before = private_bytes()
    try:
        session = onnxruntime.InferenceSession(path)
        grown = private_bytes() - before
        parts = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        return {
            "outputs": session.run(None, feeds),
            "interface": [[(it.name, it.type, it.shape) for it in part] for part in parts],
            "private_bytes": grown,
        }
    except Exception as error:
        return {"error": str(error)}


onnxruntime.set_default_logger_severity(4)
results = [run(*job) for job in pickle.load(sys.stdin.buffer)]
assert "libkerf" not in Path("/proc/self/maps").read_text()
pickle.dump(results, sys.stdout.buffer)
