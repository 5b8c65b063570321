"""Load on a model by its name, while its revisions change."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from onnx_models import assert_same, floats, mlp, plain_session
from rest_client import Rest

ROWS = {"x": floats(3, 40)}


def live_revision(server, name="m", version=None):
    """The one that answers. Revision n must be mlp(n)."""
    number, outputs = Rest(server).infer(name, ROWS, version)
    assert_same(list(outputs.values()), plain_session(mlp(int(number))).run(None, ROWS))
    return int(number)


@contextlib.contextmanager
def under_load(*servers):
    """Yields the set of revisions that have answered. Any failed call fails the test."""
    seen, ended = set(), threading.Event()

    def call(server):
        while not ended.is_set():
            seen.add(live_revision(server))

    with ThreadPoolExecutor(len(servers)) as pool:
        callers = [pool.submit(call, server) for server in servers]
        try:
            yield seen
        finally:
            ended.set()
        for caller in callers:
            caller.result()
