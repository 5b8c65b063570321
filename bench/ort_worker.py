"""A Python process with ONNX Runtime and nothing else. `Worker` starts one and calls into it."""

from __future__ import annotations

import os
import pickle
import socket
import subprocess
import sys
import time
from typing import Any

import onnxruntime


class Sessions:
    def __init__(self) -> None:
        self._sessions: dict[str, Any] = {}
        self._children: list[tuple[int, socket.socket]] = []

    def open(self, path: str, threads: int, library: str | None, optimize: bool) -> float:
        """Returns the seconds that it took."""
        start = time.perf_counter()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if library:
            options.register_custom_ops_library(library)
        self._sessions[path] = onnxruntime.InferenceSession(path, options)
        return time.perf_counter() - start

    def close(self, path: str) -> None:
        del self._sessions[path]

    def run(self, path: str, feeds: dict[str, Any]) -> Any:
        return self._sessions[path].run(None, feeds)

    def fork(self, feeds: dict[str, Any] | None) -> float:
        """Adds a child that has the sessions, and runs each. Returns the seconds until it has."""
        ours, theirs = socket.socketpair()
        start = time.perf_counter()
        if (child := os.fork()) == 0:
            ours.close()
            for session in self._sessions.values() if feeds else ():
                session.run(None, feeds)
            theirs.send(b"!")
            theirs.recv(1)  # Until the parent closes its end.
            os._exit(0)
        theirs.close()
        assert ours.recv(1) == b"!"
        self._children.append((child, ours))
        return time.perf_counter() - start

    def end_children(self) -> None:
        while self._children:
            child, connection = self._children.pop()
            connection.close()
            os.waitpid(child, 0)

    def time(self, path: str, feeds: dict[str, Any], runs: int) -> float:
        """Seconds for one run."""
        session = self._sessions[path]
        start = time.perf_counter()
        for _ in range(runs):
            session.run(None, feeds)
        return (time.perf_counter() - start) / runs

    def time_each(self, path: str, requests: list[dict[str, Any]]) -> list[float]:
        return [self.time(path, feeds, 1) for feeds in requests]


class Worker(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        super().__init__([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def start(self, method: str, *args: object) -> None:
        assert self.stdin is not None
        pickle.dump((method, args), self.stdin)
        self.stdin.flush()

    def finish(self) -> Any:
        assert self.stdout is not None
        return pickle.load(self.stdout)

    def call(self, method: str, *args: object) -> Any:
        """A method of Sessions."""
        self.start(method, *args)
        return self.finish()


def main() -> None:
    onnxruntime.set_default_logger_severity(3)
    sessions = Sessions()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr] # It is a BufferedReader.
        method, args = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(sessions, method)(*args), sys.stdout.buffer)
        sys.stdout.flush()
    sessions.end_children()


if __name__ == "__main__":
    main()
