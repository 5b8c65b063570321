"""What a whole model costs a caller over HTTP, in JSON and with binary tensors."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from http.client import HTTPConnection
from typing import NamedTuple

from measure import alternate, fresh_kerfd, heading, row, seconds
from onnx_nets import Net, minilm, plain, resnet50
from ort_worker import Worker

import onnx_models
from rest_client import DATATYPES, JSON_LENGTH, Rest

ROUNDS, ROUND_SECONDS = 15, 0.2


class Request(NamedTuple):
    """It is encoded once, and its answer is not decoded, so no client library's time counts."""

    path: str
    body: bytes
    headers: dict[str, str]

    def send(self, connection: HTTPConnection) -> None:
        connection.request("POST", self.path, self.body, self.headers)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body

    def time(self, connection: HTTPConnection, runs: int) -> float:
        self.send(connection)
        return sum(seconds(lambda: self.send(connection)) for _ in range(runs)) / runs


def requests_for(net: Net) -> dict[str, Request]:
    path, arrays = f"/v2/models/{net.name}/infer", list(net.feeds.values())
    inputs = [
        {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        for name, array in net.feeds.items()
    ]
    sized = [{**i, "parameters": {"binary_data_size": a.nbytes}} for i, a in zip(inputs, arrays)]
    listed = [{**i, "data": a.ravel().tolist()} for i, a in zip(inputs, arrays)]
    head = json.dumps({"inputs": sized, "parameters": {"binary_data_output": True}}).encode()
    binary = head + b"".join(array.tobytes() for array in arrays)
    return {
        "binary tensors": Request(path, binary, {JSON_LENGTH: str(len(head))}),
        "JSON": Request(path, json.dumps({"inputs": listed}).encode(), {}),
    }


def compare(title: str, net: Net) -> None:
    with fresh_kerfd() as (server, folder), Worker() as worker:
        source, rest = plain(net, folder), Rest(server)
        onnx_models.deploy(net.model, folder, server, net.name, *net.flags)
        source.open(worker)
        onnx_models.assert_same(rest.run(net.name, net.feeds), source.run(worker))
        runs = 2 + int(ROUND_SECONDS / source.time(worker, 2))

        def in_process() -> float:
            source.run(worker)  # The caches are the other side's.
            return source.time(worker, runs)

        with contextlib.closing(rest.connect()) as connection:
            requests = requests_for(net)
            turns = [partial(request.time, connection, runs) for request in requests.values()]
            peer, *ours = alternate(ROUNDS, in_process, *turns)
    for encoding, times in zip(requests, ours):
        row(f"{title}, {encoding}", peer, times)


def main() -> None:
    heading("A whole model over HTTP", "Plain ONNX Runtime, in the caller's process")
    compare("ResNet-50", resnet50())
    text = minilm()
    short = {name: array[:1, :16] for name, array in text.feeds.items()}
    compare("MiniLM at 1 x 16", text._replace(feeds=short))
    compare("MiniLM at 8 x 128", text)


if __name__ == "__main__":
    main()
