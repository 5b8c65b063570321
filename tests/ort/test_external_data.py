"""External data: the client reads it from the model's folder, and the service never does."""

import base64
import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_models
from harness import BUILD, run_kerf
from onnx_models import floats, mlp, parse, save


def external(name, dims, location, **keys):
    tensor = TensorProto(
        name=name, data_type=TensorProto.FLOAT, dims=dims, data_location="EXTERNAL"
    )
    for key, value in {"location": location, **keys}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save_split(model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    options = {"location": "model.onnx_data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("flags", [(), ("--block", 0)])
def test_external_weights_give_the_same_thin_model(flags, transform, tmp_path):
    def model():
        text = "g (float[n, 40] x) => (float[m] y) { h = MatMul(x, w)  y = Reshape(h, flat) }"
        return parse(text, weights={"w": (40, 50), "flat": np.array([-1])})

    whole = transform(model(), *flags).path.read_bytes()
    assert transform(save_split(model(), tmp_path / "split"), *flags).path.read_bytes() == whole


def test_a_hugging_face_snapshot(transform, tmp_path):
    snapshot = tmp_path / "models--a--b/snapshots/main/onnx"
    path, blobs = save_split(mlp(), snapshot), tmp_path / "models--a--b/blobs"
    blobs.mkdir()
    for index, file in enumerate(sorted(snapshot.iterdir())):
        file.rename(blobs / str(index))
        file.symlink_to(f"../../../blobs/{index}")
    feeds = {"x": floats(2, 40)}
    expected = onnx_models.plain_session(mlp()).run(None, feeds)
    onnx_models.assert_same(transform(path).session().run(None, feeds), expected)


@pytest.mark.parametrize(
    ("location", "keys", "message"),
    [
        ("../outside", {}, "outside the model's folder"),
        ("sub/../../outside", {}, "outside the model's folder"),
        ("ABSOLUTE", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("up/outside", {}, "outside the model's folder"),
        ("missing", {}, "No such file"),
        ("pipe", {}, "not a regular file"),
        ("", {}, "no valid location"),
        ("pointer", {}, "Git LFS pointer"),
        ("data", {"offset": 4}, "needs 8000 bytes from offset 4 of 'data', which has only 8000"),
        ("data", {"offset": 2**64 - 1}, "which has only 8000"),
        ("data", {"offset": -1}, "not a number"),
        ("data", {"length": 12}, "has the length 12"),
    ],
)
def test_a_bad_reference_is_refused(location, keys, message, tmp_path):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    for path in (tmp_path / "outside", folder / "data"):
        path.write_bytes(bytes(8000))
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "link").symlink_to("../outside")
    (folder / "up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    model, location = mlp(), location.replace("ABSOLUTE", str(tmp_path / "outside"))
    model.graph.initializer[0].CopyFrom(external("w", [40, 50], location, **keys))
    result = run_kerf("transform", save(model, folder / "model.onnx"), "-o", tmp_path / "thin.onnx")
    assert result.returncode == 1
    assert "weight 'w': " in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "thin.onnx").exists()


PLACES = {
    "initializer": lambda m: m.graph.initializer.add(),
    "sparse values": lambda m: m.graph.sparse_initializer.add().values,
    "sparse indices": lambda m: m.graph.sparse_initializer.add().indices,
    "attribute": lambda m: m.graph.node[0].attribute.add().t,
    "attribute list": lambda m: m.graph.node[0].attribute.add().tensors.add(),
    "sparse attribute": lambda m: m.graph.node[0].attribute.add().sparse_tensors.add().values,
    "subgraph": lambda m: m.graph.node[0].attribute.add().g.initializer.add(),
    "subgraph list": lambda m: m.graph.node[0].attribute.add().graphs.add().initializer.add(),
    "function": lambda m: m.functions.add().node.add().attribute.add().t,
    "function default": lambda m: m.functions.add().attribute_proto.add().t,
    "training": lambda m: m.training_info.add().initialization.initializer.add(),
}


@pytest.mark.parametrize("place", PLACES)
def test_the_service_refuses_external_data_anywhere(place, transform, shared_kerfd, tmp_path):
    (tmp_path / "data").write_bytes(bytes(4))
    (node,) = transform(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")).model.graph.node
    payload = onnx.ModelProto.FromString(helper.get_node_attr_value(node, "onnx_model").raw_data)
    PLACES[place](payload).CopyFrom(external("planted", [1], tmp_path / "data"))
    encoded = base64.b64encode(payload.SerializeToString()).decode()
    for method, field in [("Transform", "onnx_model"), ("AcquireGraph", "payload")]:
        result = shared_kerfd.grpcurl(f"kerf.v1.CompilerService/{method}", request={field: encoded})
        assert "InvalidArgument" in result.stderr
        assert "tensor 'planted' refers to external data" in result.stderr


@pytest.mark.parametrize("out", ["model.onnx", "thin.onnx"])
def test_the_source_is_never_overwritten(out, tmp_path):
    model = parse("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }")
    model.graph.initializer.append(external("w", [20 << 20], "thin.onnx.data"))
    with (tmp_path / "thin.onnx.data").open("wb") as file:
        file.truncate(80 << 20)
    source = save(model, tmp_path / "model.onnx")
    result = run_kerf("transform", source, "-o", tmp_path / out, "--block", 0)
    assert (result.returncode, "would replace" in result.stderr) == (1, True), result.stderr
    # The store, in "data", gets a revision also for a model without partitions.
    files = sorted(path.name for path in tmp_path.iterdir() if path.name != "data")
    assert files == ["model.onnx", "thin.onnx.data"]
    assert (tmp_path / "thin.onnx.data").stat().st_size == 80 << 20
    assert source.read_bytes() == model.SerializeToString()


@pytest.mark.parametrize("on_host", [False, True])
def test_a_model_over_two_gibibytes(on_host, kerfd, tmp_path):
    rows, width = 530_000, 1024
    model = parse("g (int64[n] i) => (float[n, 1024] y) { a = Gather(w, i)  y = Mul(a, v) }")
    model.graph.initializer.append(external("w", [rows, width], "data"))
    model.graph.initializer.append(numpy_helper.from_array(floats(width), "v"))
    table = np.memmap(tmp_path / "data", np.float32, "w+", shape=(rows, width))
    indices = np.array([0, 300_000, rows - 1])
    table[indices] = floats(3, width)
    table.flush()
    thin = tmp_path / "out/thin.onnx"
    thin.parent.mkdir()
    command = [BUILD / "bin/kerf", "transform", save(model, tmp_path / "model.onnx"), "-o", thin]
    command += ["--server", kerfd.address, *(["--block", "0"] if on_host else [])]
    # Through a shell, since a child's peak would start from this process's own.
    watch = (
        '"$@" & while [ -e /proc/$!/exe ]; do grep VmHWM /proc/$!/status; sleep 0.1; done; wait $!'
    )
    result = subprocess.run(
        ["sh", "-c", watch, "sh", *command], capture_output=True, text=True, timeout=600
    )
    try:
        assert result.returncode == 0, result.stderr
        peaks = [int(line.split()[1]) for line in result.stdout.splitlines() if "VmHWM" in line]
        assert max(peaks) < 300_000
        assert thin.stat().st_size < 10_000
        assert thin.with_suffix(".onnx.data").exists() == on_host
        (y,) = onnx_models.thin_session(thin, kerfd).run(None, {"i": indices})
        np.testing.assert_array_equal(y, floats(3, width) * floats(width))
    finally:
        for path in tmp_path.rglob("*"):
            if path.is_file() and path.stat().st_size > 2**30:
                path.unlink()
