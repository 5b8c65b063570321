"""Requests that are sure to wait together in kerfd, and so to be joined if they can be."""

import contextlib

import numpy as np

from harness import children, stopped, wait_until
from rpc_client import DATATYPES, Rpc

QUEUED = 'kerf_queue_length{queue="runs"}'
STARTED = 'kerf_queue_duration_seconds_count{queue="runs"}'


def outputs_of(future):
    response, dtypes = future.result(), {name: dtype for dtype, name in DATATYPES.items()}
    return [
        np.frombuffer(data, dtypes[output.datatype]).reshape(output.shape)
        for output, data in zip(response.outputs, response.raw_output_contents)
    ]


class Crowd:
    def __init__(self, server, name, token=None):
        self.server, self.name, self.rpc = server, name, Rpc(server, token)
        self.runs = self.splits = None

    def _count(self):
        return np.array(
            [self.server.metric(f"kerf_batch_{it}") for it in ("requests_count", "splits_total")]
        )

    @contextlib.contextmanager
    def gathering(self, first, wait=True):
        """Stops the runner in a run of `first`. `runs` and `splits` then count what followed."""
        self.rpc.start_run(self.name, first).result()
        before, started, self._sent = self._count(), self.server.metric(STARTED), []
        with stopped(children(self.server, "runner")):
            blocker = self.rpc.start_run(self.name, first)
            wait_until(lambda: self.server.metric(STARTED) > started)
            yield
        for future in [blocker, *self._sent * wait]:
            wait_until(future.done)
        self.runs, self.splits = self._count() - before - [1, 0]

    def add(self, feeds, name=None, **options):
        queued = self.server.metric(QUEUED)
        self._sent.append(self.rpc.start_run(name or self.name, feeds, **options))
        wait_until(lambda: self.server.metric(QUEUED) > queued or self._sent[-1].done())
        return self._sent[-1]

    def run(self, requests):
        with self.gathering(requests[0]):
            futures = [self.add(feeds) for feeds in requests]
        return [outputs_of(future) for future in futures]
