"""The backend with faults, and kerfd's children."""

import contextlib
import os
from pathlib import Path

from harness import BUILD, children
from onnx_models import parse

# tests/faulty_backend.cc says which op brings on which fault.
FAULTY = {"name": "faulty", "library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}
PLAIN = {**FAULTY, "library": str(BUILD / "tests/libkerf_faulty_plain.so"), "layout": "onnx"}
BACKENDS = {"with artifacts": FAULTY, "plain": PLAIN}


def one_op(op):
    return parse(f"g (float[n, 40] x) => (float[n, 40] y) {{ y = {op}(x) }}")


def signal_runners(server, number):
    runners = children(server, "runner")
    for pid in runners:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    return len(runners)


def megabytes(server, key, role=""):
    """A line of /proc/PID/status, summed over kerfd and its children, or those of one role."""
    total = 0
    for pid in children(server, role) + ([] if role else [server.process.pid]):
        with contextlib.suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/status").read_text().split(f"{key}:")[1].split()[0])
    return total / 1000


def exits(server, cause):
    return server.metric(f'kerf_runner_exits_total{{cause="{cause}"}}')
