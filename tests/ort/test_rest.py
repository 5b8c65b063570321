"""kerfd --rest, as bytes on a socket. tests/tools has Triton's own client."""

import contextlib
import gzip
import json
import math
import socket
import ssl
import subprocess

import numpy as np
import pytest

from certificates import Authority
from harness import PATIENCE, Kerfd, children, stopped, wait_until
from onnx_models import assert_same, deploy, floats, mlp, parse, plain_session
from rest_client import DATATYPES, JSON_LENGTH, Rest, RestError

ROWS = {"x": floats(3, 40)}
ELEMENTS = {"float32": "float", "float64": "double", "object": "string"}


def tensor(data, shape=(2, 2), datatype="FP32", **more):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data, **more}]}


def echo(dtype):
    element = ELEMENTS.get(dtype, dtype)
    return parse(f"g ({element}[n, k] x) => ({element}[n, k] y) {{ y = Identity(x) }}")


@pytest.fixture(scope="module")
def rest(shared_kerfd, tmp_path_factory):
    """With a model for each type, which returns its input."""
    for dtype in [*DATATYPES, "bfloat16"]:
        deploy(echo(dtype), tmp_path_factory.mktemp(dtype), shared_kerfd, dtype)
    return Rest(shared_kerfd)


def socket_to(server):
    host, _, port = server.rest.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def test_curl(rest, shared_kerfd):
    url = f"http://{shared_kerfd.rest}/v2/models/float32/infer"
    body = json.dumps({"id": "mine", **tensor([1, 2.5, -3, 4e-3])})
    printed = subprocess.check_output(
        ["curl", "-sS", "--noproxy", "*", "-d", body, url], timeout=PATIENCE
    )
    output = {"name": "y", "datatype": "FP32", "shape": [2, 2], "data": [1, 2.5, -3, 0.004]}
    assert json.loads(printed) == {
        "model_name": "float32",
        "model_version": "1",
        "id": "mine",
        "outputs": [output],
    }


@pytest.mark.parametrize("dtype", sorted(set(DATATYPES) - {"object"}))
def test_json_carries_every_value_exactly(dtype, rest):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 4096, np.uint8)
    x = bits.view(dtype).reshape(-1, 2).copy()
    if x.dtype.kind != "b":
        limits = np.finfo(dtype) if x.dtype.kind == "f" else np.iinfo(dtype)
        x[0] = limits.min, limits.max
    if x.dtype.kind == "f":
        x[1:4] = [[math.inf, -math.inf], [math.nan, -0.0], [limits.smallest_subnormal, 0]]
    (y,) = rest.json(f"/v2/models/{dtype}/infer", tensor(x.tolist(), x.shape, DATATYPES[dtype]))[
        "outputs"
    ]
    back = np.array(y["data"], dtype).reshape(y["shape"])
    np.testing.assert_array_equal(back, x, strict=True)
    assert x.dtype.kind != "f" or np.signbit(back[2, 1])


def test_bfloat16_and_strings_in_json(rest):
    answer = rest.json(
        "/v2/models/bfloat16/infer", tensor([1, 1.00390625, 1.01171875, -2.5], datatype="BF16")
    )
    assert answer["outputs"][0]["data"] == [1, 1, 1.015625, -2.5]
    words = ['"q"\\\n', "é😀", "", "\0"]
    assert (
        rest.json("/v2/models/object/infer", tensor(words, datatype="BYTES"))["outputs"][0]["data"]
        == words
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"inputs": [{"data": [[1, 2], [3, 4]], "shape": [2, 2], '
        '"datatype": "INT32", "name": "x"}]}',
        '\ufeff{\r\n\t"inputs": [{"name": "x", "datatype": "INT32", "shape": [2, 2],\r\n'
        '"data": [1 , 2.0, 3e0, 4\r\n]}]}\r\n',
        '{"outputs": null, "id": null, "parameters": {"priority": 1}, "own": [{"a": 1}], "inputs": '
        '[{"n\\u0061me": "x", "datatype": "INT32", "shape": [2, 2], '
        '"parameters": null, "data": [1,2,3,4]}]}',
    ],
)
def test_a_request_as_others_write_it(text, rest):
    assert rest.json("/v2/models/int32/infer", text.encode())["outputs"][0]["data"] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("model", "body", "status", "message"),
    [
        ("float32", "", 400, "not a JSON object"),
        ("float32", "[]", 400, "not a JSON object"),
        ("float32", '{"inputs": [', 400, "not a JSON object"),
        ("float32", '{"inputs": []} {}', 400, "more follows"),
        ("float32", "{}", 400, "has no 'inputs'"),
        ("float32", {"inputs": 3}, 400, "'inputs' has a value of the wrong type"),
        (
            "float32",
            {"inputs": [{"name": "x"}]},
            400,
            "input 'x': it needs a 'name', a 'datatype' and a 'shape'",
        ),
        ("float32", tensor(None), 400, "either 'data' or"),
        ("float32", tensor([1, 2, 3]), 400, r"shorter than its shape, \[2,2\]"),
        ("float32", tensor([1, 2, 3, 4, 5]), 400, "longer than its shape"),
        ("float32", tensor([[1, 2, 3], [4, 5, 6]], [3, 2]), 400, "longer than its shape"),
        ("float32", tensor([[[1], [2]], [[3], [4]]]), 400, "nested deeper"),
        ("float32", tensor([1, 2, "3", 4]), 400, "element 2, '\"3\"', is not FP32"),
        ("float32", tensor([1, 2, None, 4]), 400, "element 2, 'null', is not FP32"),
        ("float32", tensor([1, 2, 1e39, 4]), 400, "element 2"),
        ("float32", tensor([], [-1, 2]), 400, "real sizes"),
        ("float32", tensor([], [2**40, 2]), 413, "limits.run_bytes"),
        ("float32", tensor([], [1] * 33), 400, "more than 32 dimensions"),
        ("float32", tensor([1] * 4, datatype="float"), 400, "'float' is not a datatype"),
        ("float32", tensor([1] * 4, datatype="FP64"), 400, "is FP64, but the model takes FP32"),
        ("float32", {**tensor([1] * 4), "outputs": [{"name": "z"}]}, 400, "output 'z' is unknown"),
        (
            "float32",
            tensor([1] * 4, parameters={"shared_memory_region": "r"}),
            501,
            "shared_memory_region",
        ),
        ("uint8", tensor([1, 2, 256, 4], datatype="UINT8"), 400, "is not UINT8"),
        ("uint8", tensor([1, 2, 2.5, 4], datatype="UINT8"), 400, "is not UINT8"),
        ("object", tensor(["a", 1, "b", "c"], datatype="BYTES"), 400, "is not a string"),
        ("other", tensor([1] * 4), 404, "model 'other' is not known"),
        ("%FF%00", tensor([1] * 4), 404, "is not known"),
        ("float32/versions/7", tensor([1] * 4), 404, "has no revision 7"),
        ("float32/versions/latest", tensor([1] * 4), 404, "revisions' numbers"),
    ],
)
def test_a_bad_request_gets_its_status_and_cause(model, body, status, message, rest):
    with pytest.raises(RestError, match=f"^{status}: .*{message}"):
        rest.json(f"/v2/models/{model}/infer", body)


def test_mangled_requests_never_fail_the_server(rest):
    rng, whole = (
        np.random.default_rng(0),
        json.dumps(tensor([[1, 2], [3, 4]], parameters={"a": [1]})).encode(),
    )
    for _ in range(600):
        at, text = rng.integers(len(whole)), bytearray(whole)
        text[at : at + rng.integers(3)] = rng.choice(
            [b"", b"{", b"}", b"[", b"]", b'"', b",", b":", b"\\", b"\xff", b"9"]
        )
        assert rest.send("/v2/models/float32/infer", bytes(text))[0].status in (200, 400)


def test_binary_data_must_match_its_sizes(rest):
    head = json.dumps(tensor(None, parameters={"binary_data_size": 16})).encode()
    for data, length, message in [
        (bytes(15), len(head), "has only 15 bytes left"),
        (bytes(17), len(head), "last 1 byte"),
        (bytes(16), 9999, "but the body has"),
        (bytes(16), "-1", "but the body has"),
    ]:
        with pytest.raises(RestError, match=f"400: .*{message}"):
            rest.json("/v2/models/float32/infer", head + data, {JSON_LENGTH: length})
    head = json.dumps(tensor(None, [1, 1], "BYTES", parameters={"binary_data_size": 5})).encode()
    with pytest.raises(RestError, match="400: output 'y' is not UTF-8"):
        rest.json("/v2/models/object/infer", head + b"\1\0\0\0\xff", {JSON_LENGTH: len(head)})


def test_routes_and_methods(rest):
    assert rest.json("/v2/health/live") == {"live": True}
    assert rest.json("/v2/models/int8/versions/1/ready?a=b") == {"name": "int8", "ready": True}
    for path, body, status in [
        ("/metrics", None, 404),
        ("/v2/models/", None, 404),
        ("/v2", "", 405),
    ]:
        with pytest.raises(RestError, match=f"^{status}"):
            rest.json(path, body)
    assert rest.send("/v2/models/int8/infer")[0].headers["Allow"] == "POST"


def test_a_body_past_the_limit_is_refused_before_it_is_read(configured, tmp_path):
    server = configured(limits={"run_bytes": 4096})
    deploy(mlp(), tmp_path, server, "m")
    with socket_to(server) as client:
        client.sendall(
            b"POST /v2/models/m/infer HTTP/1.1\r\nHost: a\r\nContent-Length: 4097\r\n\r\n"
        )
        answer = client.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 413")
    assert b"limits.run_bytes" in answer
    for body, headers in [
        (iter([b" " * 3000] * 9), {}),
        (gzip.compress(bytes(1 << 20)), {"Content-Encoding": "gzip"}),
    ]:
        with pytest.raises(RestError, match=r"413: .*limits\.run_bytes"):
            Rest(server).json("/v2/models/m/infer", body, headers)
    assert_same(Rest(server).run("m", ROWS), plain_session(mlp()).run(None, ROWS))


def test_slow_clients_hold_up_no_other(configured, tmp_path):
    server = configured(limits={"calls": 4, "runs": 1})
    deploy(echo("float32"), tmp_path, server, "m")
    large = json.dumps(tensor([0.123456] * 2_000_000, [1, 2_000_000])).encode()
    start = b"POST /v2/models/m/infer HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n" % len(
        large
    )
    with contextlib.ExitStack() as clients:
        for sent in [b"", start[:20], start + large[:20]] * 20:
            clients.enter_context(socket_to(server)).sendall(sent)
        # These never read their answers.
        for count in range(1, 6):
            clients.enter_context(socket_to(server)).sendall(start + large)
            wait_until(
                lambda count=count: (
                    server.metric('kerf_calls_total{code="OK",method="ModelInfer"}') == count
                )
            )
        assert_same(Rest(server).run("m", ROWS), [ROWS["x"]])


def test_a_full_queue_is_429_and_a_caller_that_leaves_frees_its_place(configured, tmp_path):
    server = configured(limits={"runs": 1, "queue": 1}, batching=False)
    deploy(echo("float32"), tmp_path, server, "m")
    body, waiting = json.dumps(tensor([1] * 4)), 'kerf_queue_length{queue="runs"}'
    with stopped(children(server, "runner")):
        callers = [Rest(server).connect() for _ in range(2)]
        for caller in callers:
            caller.request("POST", "/v2/models/m/infer", body)
        wait_until(lambda: server.metric(waiting) == 1)
        response, _ = Rest(server).send("/v2/models/m/infer", body)
        assert (response.status, response.headers["kerf-reason"]) == (429, "OVERLOADED")
        assert f'request="{response.headers["kerf-request-id"]}"' in server.log
        for caller in callers:
            caller.close()
        wait_until(lambda: server.metric(waiting) == 0)


def test_a_stop_lets_a_running_call_finish(kerfd, tmp_path):
    deploy(echo("float32"), tmp_path, kerfd, "m")
    body = json.dumps(tensor([1] * 4)).encode()
    with socket_to(kerfd) as idle, socket_to(kerfd) as busy:
        busy.sendall(b"POST /v2/models/m/infer HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n")
        busy.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert busy.recv(100).startswith(b"HTTP/1.1 100")
        kerfd.process.terminate()
        wait_until(lambda: "event=stopping" in kerfd.log)
        busy.sendall(body)
        assert b'"data":[1,1,1,1]' in busy.recv(1000)
        assert kerfd.process.wait(PATIENCE) == 0
        assert idle.recv(1) == b""


def test_tokens_and_tenants(tmp_path, monkeypatch):
    tokens = [{"token": name * 16, "tenant": name, "rights": "transform"} for name in "ab"]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": tokens}))
    with Kerfd(tmp_path / "kerfd", "--tokens", tmp_path / "tokens.json") as server:
        monkeypatch.setenv("KERF_TOKEN", "a" * 16)
        deploy(mlp(), tmp_path, server, "m")
        assert_same(Rest(server, "a" * 16).run("m", ROWS), plain_session(mlp()).run(None, ROWS))
        for token, status in [(None, 401), ("c" * 16, 401), ("b" * 16, 404)]:
            with pytest.raises(RestError, match=f"^{status}"):
                Rest(server, token).run("m", ROWS)
        assert Rest(server, "b" * 16).json("/v2/repository/index", "") == []
        assert Rest(server).send("/v2/models/stats")[0].headers["WWW-Authenticate"] == "Bearer"
        assert Rest(server).json("/v2/health/ready") == {"ready": True}


def test_tls_with_client_certificates_and_a_renewal(tmp_path):
    authority, stranger = Authority(tmp_path / "ca"), Authority(tmp_path / "stranger")

    def is_served(server, issuer):
        context = ssl.create_default_context(cafile=authority.certificate)
        if issuer:
            context.load_cert_chain(*issuer.issue("client"))
        with contextlib.suppress(OSError):
            return Rest(server, tls=context).json("/v2")["name"] == "kerf"
        return False

    with Kerfd(
        tmp_path / "kerfd", *authority.server_flags(mutual=True, hosts="DNS:outdated")
    ) as server:
        assert not is_served(server, authority)
        authority.issue("server")
        wait_until(lambda: is_served(server, authority))
        assert [is_served(server, issuer) for issuer in (None, stranger)] == [False, False]


def test_a_unix_socket_and_an_address_that_needs_tls(tmp_path):
    path = tmp_path / "rest.sock"
    with Kerfd(tmp_path / "kerfd", "--rest", f"unix:{path}") as server:
        server.kill()
        server.start()
        printed = subprocess.check_output(
            ["curl", "-sS", "--unix-socket", path, "http://localhost/v2"], timeout=PATIENCE
        )
        assert json.loads(printed)["name"] == "kerf"
        with pytest.raises(AssertionError, match="choose another --rest"):
            Kerfd(tmp_path / "second", "--rest", f"unix:{path}")
    with pytest.raises(AssertionError, match="other machines could reach"):
        Kerfd(tmp_path / "open", "--rest", "0.0.0.0:0")
