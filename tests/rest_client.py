"""The Open Inference Protocol over HTTP, with nothing but the standard library and NumPy."""

import contextlib
import http.client
import json
import struct
import urllib.parse

import numpy as np

from harness import PATIENCE

JSON_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {
    "bool": "BOOL",
    "object": "BYTES",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{u}int{bits}": f"{u}int{bits}".upper() for u in ("", "u") for bits in (8, 16, 32, 64)},
}
DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}


class RestError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def pack(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(text)) + text for text in map(str.encode, array.flat))


def unpack(output, data):
    if output["datatype"] != "BYTES":
        return np.frombuffer(data, DTYPES[output["datatype"]]).reshape(output["shape"])
    strings = []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        strings.append(data[4:end].decode())
        data = data[end:]
    return np.array(strings, object).reshape(output["shape"])


class Rest:
    """Each call has a connection of its own, and is never sent again."""

    def __init__(self, server, token=None, tls=None):
        self._server, self._tls = server, tls
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def connect(self):
        if self._tls:
            return http.client.HTTPSConnection(
                self._server.rest, timeout=PATIENCE, context=self._tls
            )
        return http.client.HTTPConnection(self._server.rest, timeout=PATIENCE)

    def send(self, path, body=None, headers=()):
        """Returns the response, and its body."""
        with contextlib.closing(self.connect()) as connection:
            method = "GET" if body is None else "POST"
            connection.request(method, path, body, {**self._headers, **dict(headers)})
            response = connection.getresponse()
            return response, response.read()

    def json(self, path, body=None, headers=()):
        text = json.dumps(body) if isinstance(body, dict) else body
        response, answer = self.send(path, text, headers)
        if response.status != 200:
            raise RestError(response.status, json.loads(answer)["error"])
        return json.loads(answer)

    def infer(self, name, feeds, version=None, outputs=(), headers=()):
        """Returns the version that ran, and its outputs by name."""
        packed = [pack(array) for array in feeds.values()]
        inputs = [
            {
                "name": key,
                "datatype": DATATYPES[array.dtype.name],
                "shape": array.shape,
                "parameters": {"binary_data_size": len(data)},
            }
            for (key, array), data in zip(feeds.items(), packed)
        ]
        wanted = [{"name": output} for output in outputs]
        request = {"inputs": inputs, "outputs": wanted, "parameters": {"binary_data_output": True}}
        head = json.dumps(request).encode()
        path = f"/v2/models/{urllib.parse.quote(name)}" + (
            f"/versions/{version}" if version else ""
        )
        response, body = self.send(
            path + "/infer", b"".join([head, *packed]), {JSON_LENGTH: len(head), **dict(headers)}
        )
        if response.status != 200:
            raise RestError(response.status, json.loads(body)["error"])
        start = int(response.headers[JSON_LENGTH])
        answer, arrays = json.loads(body[:start]), {}
        for output in answer["outputs"]:
            end = start + output["parameters"]["binary_data_size"]
            arrays[output["name"]], start = unpack(output, body[start:end]), end
        return answer["model_version"], arrays

    def run(self, name, feeds, version=None, **options):
        """The outputs in order, as a session gives them."""
        return list(self.infer(name, feeds, version, **options)[1].values())
