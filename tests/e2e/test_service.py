"""kerfd as standard clients see it."""

import base64
import hashlib
import json
import subprocess
import urllib.error
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD, PATIENCE, Kerfd, kerf, run_kerf, wait_until
from models import assert_same, mlp

INFER = "inference.GRPCInferenceService/"
COMPILER = "kerf.v1.CompilerService/"


def call(server, method, request):
    result = server.grpcurl(method, request=request)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def encoded(data):
    return base64.b64encode(data).decode()


def upload(server, data, digest=None, size=None):
    piece = {
        "sha256": digest or hashlib.sha256(data).hexdigest(),
        "size": size or len(data),
        "data": encoded(data),
    }
    return server.grpcurl(COMPILER + "UploadWeights", request=piece)


def serve(server, model, model_id="a:b"):
    """Uploads the weights and transforms with their digests, so that no host is needed."""
    for name, array in model.weights.items():
        assert upload(server, array.tobytes()).returncode == 0
        model.spec["weights"][name]["sha256"] = hashlib.sha256(array.tobytes()).hexdigest()
    model.transform("--model-id", model_id, server=server)
    return model


def infer_request(x, **fields):
    tensor = {"name": "x", "datatype": "FP32", "shape": list(x.shape)}
    raw = [encoded(x.tobytes())]
    return {"model_name": "a:b:0", "inputs": [tensor], "raw_input_contents": raw, **fields}


def infer(server, request):
    response = call(server, INFER + "ModelInfer", request)
    (output,) = response["outputs"]
    data = np.frombuffer(base64.b64decode(response["raw_output_contents"][0]), np.float32)
    return {output["name"]: data.reshape([int(size) for size in output["shape"]])}


def test_health_reflection_and_probes(shared_kerfd):
    server = shared_kerfd
    assert {COMPILER[:-1], INFER[:-1]} <= set(server.grpcurl("list").stdout.split())
    for service in ("", COMPILER[:-1], INFER[:-1]):
        status = call(server, "grpc.health.v1.Health/Check", {"service": service})
        assert status == {"status": "SERVING"}
    assert call(server, INFER + "ServerReady", {}) == {"ready": True}
    assert call(server, COMPILER + "ListBackends", {})["backends"][0]["name"] == "ort"
    assert (server.get("/healthz"), server.get("/readyz")) == ("ok\n", "ready\n")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        server.get("/other")


def test_a_transform_compiles_what_the_store_has_and_any_client_can_run_it(kerfd):
    model = serve(kerfd, mlp())
    assert kerfd.compiles == 1
    metadata = call(kerfd, INFER + "ModelMetadata", {"name": "a:b:0"})
    assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": ["-1", "32"]}]
    inputs = model.draw_inputs(3)
    request = infer_request(inputs["x"])
    assert_same(infer(kerfd, request), model.expected(inputs))
    del request["raw_input_contents"]
    request["inputs"][0]["contents"] = {"fp32_contents": inputs["x"].ravel().tolist()}
    assert_same(infer(kerfd, request), model.expected(inputs))
    assert kerfd.metric('kerf_calls_total{code="OK",method="ModelInfer"}') == 2


def test_a_name_gets_the_version_last_transformed_also_after_a_restart(kerfd):
    old = serve(kerfd, mlp(seed=1))
    new = serve(kerfd, mlp(seed=2))
    inputs = old.draw_inputs(2)
    old_id, new_id = call(kerfd, INFER + "ModelMetadata", {"name": "a:b:0"})["versions"]
    assert_same(infer(kerfd, infer_request(inputs["x"])), new.expected(inputs))
    serve(kerfd, old)
    kerfd.kill()
    kerfd.start()
    for version, model in [("", old), (old_id, old), (new_id, new)]:
        request = infer_request(inputs["x"], model_version=version)
        assert_same(infer(kerfd, request), model.expected(inputs))


def test_kerf_graphs_reads_the_default_store_without_a_server(tmp_path):
    (tmp_path / "data").mkdir()
    with Kerfd(tmp_path / "kerfd") as server:
        serve(server, mlp(), "ready")
        mlp().transform("--model-id", "planned", server=server)
    server.store.rename(tmp_path / "data/kerf")
    listing = json.loads(kerf("graphs", "--json"))
    assert [name["model_id"] for name in listing["graphs"][0]["names"]] == ["ready"]
    assert [name["model_id"] for name in listing["awaiting_weights"]] == ["planned"]


ROWS = np.zeros((2, 32), np.float32)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (infer_request(ROWS, model_name="a:b:1"), "model 'a:b:1' is not known"),
        (infer_request(ROWS, model_name="plain"), "model 'plain' is not known"),
        (infer_request(ROWS, model_version="0123"), "has no version '0123'"),
        (infer_request(ROWS, raw_input_contents=["AAAA"]), "is float32[2,32], but has 3 bytes"),
        (infer_request(ROWS, inputs=[], raw_input_contents=[]), "input 'x' is missing"),
        (infer_request(ROWS, outputs=[{"name": "z"}]), "output 'z' is unknown"),
        (infer_request(ROWS.reshape(4, 16)), "transformed for float32[batch,32]"),
        (infer_request(np.zeros((6, 32), np.float32)), "beyond its bound of 5"),
    ],
)
def test_a_bad_run_is_refused_and_the_next_one_works(shared_kerfd, request_, message):
    model = serve(shared_kerfd, mlp())
    assert message in shared_kerfd.grpcurl(INFER + "ModelInfer", request=request_).stderr
    assert_same(infer(shared_kerfd, infer_request(ROWS)), model.expected({"x": ROWS}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digest": "0" * 64}, "have the digest"),
        ({"digest": "../escape"}, "is not a SHA-256"),
        ({"size": 9}, "ends 5 bytes early"),
        ({"size": 2}, "is longer than its size"),
        ({"size": 2**40}, "the limit is"),
    ],
)
def test_a_bad_upload_leaves_nothing(kerfd, options, message):
    assert message in upload(kerfd, b"data", **options).stderr
    assert [path.name for path in kerfd.store.rglob("*") if path.is_file()] == ["FORMAT"]


def test_users_text_stays_on_its_log_line(kerfd):
    serve(kerfd, mlp(), 'a"\nevent=forged\x1b[2J')
    assert r'model="a\"\x0Aevent=forged\x1B[2J:0"' in kerfd.log
    assert "\x1b" not in kerf("graphs", "--server", kerfd.address)


def test_planning_a_caffe2_net_ends_with_its_call_or_at_its_limit(configured, tmp_path):
    library = {"library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}
    server = configured(backends=[{"name": "hangs", **library}], limits={"compile_seconds": 2})
    model = mlp("Softsign")
    command = ["transform", *model.write(tmp_path), "-o", tmp_path / "out.pb"]
    assert "could not be planned" in run_kerf(*command, "--server", server.address).stderr
    with subprocess.Popen([BUILD / "bin/kerf", *command, "--server", server.address]) as caller:
        wait_until(
            lambda: server.metric('kerf_queue_duration_seconds_count{queue="transforms"}') > 1
        )
        caller.kill()
    wait_until(lambda: server.metric('kerf_calls_total{code="CANCELLED",method="Transform"}') == 1)
    lists = Path(f"/proc/{server.process.pid}/task").glob("*/children")
    children = " ".join(path.read_text() for path in lists).split()
    assert not any("compiler" in Path(f"/proc/{pid}/cmdline").read_text() for pid in children)


def refusal(*flags):
    command = [str(arg) for arg in (BUILD / "bin/kerfd", *flags)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def test_kerfd_says_why_it_cannot_start(kerfd, tmp_path):
    free = "127.0.0.1:0"
    assert "another --listen" in refusal("--listen", kerfd.address, "--http", free)
    assert "another --http" in refusal("--listen", free, "--http", kerfd.http)
    assert "--insecure" in refusal("--listen", "0.0.0.0:0", "--http", free)
    assert "HOST:PORT" in refusal("--listen", "7450", "--http", free)
    with Kerfd(tmp_path / "unix", listen=f"unix:{tmp_path}/kerf.sock") as server:
        assert "another --listen" in refusal("--listen", server.address, "--http", free)
        assert server.graphs() == []
    (server.store / "FORMAT").write_text("kerf store 2\n")
    assert "upgrade kerf" in refusal("--listen", free, "--http", free, "--store", server.store)
