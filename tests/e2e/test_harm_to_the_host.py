"""kerf leaves its user's files, its host's memory and the shapes of empty batches as they were."""

import os
from pathlib import Path

import pytest

from harness import HostError, run_kerf
from models import make_model, mlp, op


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("transform", "-o init.pb"),
        ("transform", "-o net.pb"),
        ("transform", "-o out.pb --out-weights init.pb"),
        ("transform", "-o out.pb --out-weights ./here/here/init.pb"),
        ("transform", "-o out.pb --report spec.json"),
        ("transform", "-o link.pb"),
        ("transform", "-o hard.pb"),
        ("transform", "-o new/../link.pb --debug new"),
        ("transform", "-o out.pb --debug dumps"),
        ("convert", "-o link.onnx"),
        ("explain", "--html spec.json"),
    ],
)
def test_no_output_replaces_an_input(command, flags, tmp_path):
    model = mlp()
    arguments = [*model.write(tmp_path), "--weights", model.write_init_net(tmp_path)]
    (tmp_path / "dumps").mkdir()
    for link in ("link.pb", "link.onnx", "dumps/6-net.pbtxt"):
        (tmp_path / link).symlink_to(tmp_path / "init.pb")
    (tmp_path / "here").symlink_to(tmp_path)
    os.link(tmp_path / "init.pb", tmp_path / "hard.pb")
    before = {path: path.read_bytes() for path in arguments[::2]}
    result = run_kerf(command, *arguments, *flags.split(), cwd=tmp_path)
    assert (result.returncode, "would replace the input" in result.stderr) == (1, True), (
        result.stderr
    )
    assert {path: path.read_bytes() for path in before} == before


def test_two_outputs_cannot_be_one_file(tmp_path):
    model = mlp()
    flags = [
        "--weights",
        model.write_init_net(tmp_path),
        "-o",
        "out.pb",
        "--out-weights",
        "./out.pb",
    ]
    result = run_kerf("transform", *model.write(tmp_path), *flags, cwd=tmp_path)
    assert (result.returncode, "two outputs would both be" in result.stderr) == (1, True)


def test_failed_runs_leave_no_memory_behind(remote, kerfd):
    model = make_model([op("Relu", "x", "y")], {"x": ["b", 2]}, ["y"])
    model.load(remote, model.transform(server=kerfd).net)
    with pytest.raises(HostError, match="beyond its bound"):
        remote.run("model", model.draw_inputs(6), ["y"])

    def kilobytes_after(failures):
        assert remote.count_failures("model", failures) == failures
        return int(
            Path(f"/proc/{remote.process.pid}/status").read_text().split("RssAnon:")[1].split()[0]
        )

    before = kilobytes_after(200)
    assert kilobytes_after(2000) - before < 300
    model.check(remote, 3)


def reshape(shape, source="a", result="r"):
    return op("Reshape", source, [result, f"{result}_old"], shape=shape)


@pytest.mark.parametrize(
    ("ops", "blocked"),
    [
        ([reshape([0, -1], result="y")], []),
        ([reshape([-1, 0, 2, 2], result="y")], []),
        ([reshape([0, 2, -1]), op("Sigmoid", "r", "y")], []),
        ([reshape([0, -1]), op("Transpose", "r", "y")], []),
        ([reshape([0, -1]), reshape([-1, 8], "r", "y")], []),
        ([reshape([0, -1]), op("Shape", "r", "y")], []),
        ([reshape([0, -1]), op("ReduceFrontSum", "r", "s"), op("Relu", "s", "y")], []),
        ([reshape([0, -1]), op("Sigmoid", "r", "s"), op("Tanh", "s", "y")], ["--block", 2]),
    ],
    ids=range(8),
)
def test_an_empty_batch_has_the_shape_that_caffe2s_reshape_gives(ops, blocked, host):
    model = make_model([op("Relu", "x", "a"), *ops], {"x": ["b", 4, 4]}, ["y"])
    result = model.transform(*blocked)
    assert "Onnxifi" in result.types
    model.verify(host, result.net, batches=[0, 1, 5, 0])
