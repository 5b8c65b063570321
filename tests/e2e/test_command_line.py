"""What `kerf` accepts, and what it says when it cannot."""

import json

import pytest
from caffe2.proto import caffe2_pb2
from google.protobuf import text_format

from harness import kerf, run_kerf
from models import make_model, mlp, op


@pytest.fixture
def refusal(tmp_path, shared_kerfd):
    """Transforms on a server, expects one line of complaint, and returns it."""

    def attempt(*args, status=1):
        out = tmp_path / "out" / ("net.onnx" if args[0].suffix == ".ONNX" else "net.pb")
        out.parent.mkdir(exist_ok=True)
        out.write_text("the last good net")
        where = [] if "--server" in args else ["--server", shared_kerfd.address]
        result = run_kerf("transform", *args, "-o", out, *where)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert status == 2 or result.stderr.count("\n") == 1
        assert [path.read_text() for path in out.parent.iterdir()] == ["the last good net"]
        assert shared_kerfd.get("/readyz") == "ready\n"
        return result.stderr

    return attempt


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("net.pb", b"\x89PNG\r\n\x1a\n", "not a Caffe2 NetDef in binary format"),
        ("net.pb", b'name: "text"\nop {}', "named .pb if it is binary or .pbtxt if it is text"),
        ("net.pb", b"\x08\x08\x3a\x00", "not a Caffe2 NetDef in binary format"),
        ("net.pb", mlp().net.SerializeToString()[:20], "or a truncated one"),
        ("net.pb", b"", "the net has no ops"),
        ("net.pb", b"version https://git-lfs.github.com/spec/v1\n", "run 'git lfs pull'"),
        ("net.pbtxt", b'name: "n"\nnode { }', 'line 2, column 6: Message type "kerf.caffe2'),
        ("net.prototxt", b'name: "n"\nlayer { type: "Data" }', "a net of Caffe, not of Caffe2"),
        (
            "net.prototxt",
            b'input: "data"\ninput_dim: 1\nlayers {}',
            "a net of Caffe, not of Caffe2",
        ),
        ("NET.ONNX", b"version https://git-lfs.github.com/spec/v1\n", "run 'git lfs pull'"),
        ("net.pbtxt", b'op { input: "x" }', "op 0 has no type"),
        ("net.csv", b"a,b", "must be named .onnx for an ONNX model, or .pb"),
    ],
)
def test_a_file_that_is_no_net(refusal, tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    assert message in refusal(tmp_path / name)


def test_a_file_that_is_not_there(refusal, tmp_path):
    assert "nowhere.pb': No such file or directory" in refusal(tmp_path / "nowhere.pb")


def test_a_blob_that_nothing_produces(refusal, tmp_path):
    model = mlp()
    model.net.op[1].input[0] = "hh"
    assert "Relu (op 1): blob 'hh' is not produced" in refusal(*model.write(tmp_path))
    model = mlp()
    model.net.external_output.append("z")
    assert "no op produces the external_output 'z'" in refusal(*model.write(tmp_path))


def test_a_missing_shape(refusal, tmp_path):
    model = make_model([op("Relu", "x", "y")], {"x": ["b", 3]}, ["y"])
    model.spec["inputs"] = {}
    message = "Relu (op 0) reads 'x', which has no shape; give one with --input"
    assert message in refusal(*model.write(tmp_path))
    model = mlp()
    del model.spec["weights"]["w"]
    assert "FC (op 0) reads 'w', which has no shape" in refusal(*model.write(tmp_path))


def test_a_missing_shape_that_only_a_host_op_reads_is_a_warning():
    ops = [op("SparseLengthsSum", ["table", "ids", "lengths"], "e"), op("Relu", "e", "y")]
    result = make_model(ops, {}, ["y"], declare=False).transform()
    (warning,) = [text for text in result.report["warnings"] if "no shape" in text]
    assert warning.startswith("SparseLengthsSum (op 0) reads 'table', which has no shape")
    assert result.host_types == ["SparseLengthsSum", "Relu"]


def test_a_hint_that_contradicts_a_weight(refusal, tmp_path):
    files = mlp().write(tmp_path)
    assert (
        "FC (op 0): input 'x' (float32[batch,100]) does not fit weight 'w' (float32[16,32]), "
        "because size 100 is not 32; correct the shape hints"
    ) in refusal(*files, "--input", "x=5,100")
    assert "the hint for 'w' says float32[3,3]" in refusal(*files, "--input", "w=3,3")
    assert "no such blob; did you mean 'x'?" in refusal(*files, "--input", "X=5,32")


def test_nets_that_are_swapped(refusal, tmp_path):
    model = mlp()
    net, init = model.write(tmp_path)[0], model.write_init_net(tmp_path)
    assert f"swapped: '{init}' is the init net" in refusal(init, "--weights", net)
    assert "like an init net" in run_kerf("explain", init).stderr


def test_a_server_that_is_down(refusal, tmp_path, kerfd):
    kerfd.kill()
    message = refusal(*mlp().write(tmp_path), "--server", kerfd.address)
    assert f"cannot reach kerfd at {kerfd.address}: " in message
    assert "Connection refused" in message


def test_a_report_that_cannot_be_written_keeps_the_old_net(refusal, tmp_path):
    report = tmp_path / "no/folder.json"
    assert "cannot write" in refusal(*mlp().write(tmp_path), "--report", report)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ('{"max_batch": 4}', "unknown key 'max_batch'; the keys are max_batch_size, "),
        ('{"input": {}}', "did you mean 'inputs'?"),
        ('{"inputs": {"x": {"shape": [1]}}}', "inputs: 'x': unknown key 'shape'"),
        ('{"inputs": {"x": {"dims": [-1, 32]}}}', "takes whole numbers from 0"),
        ('{"inputs": {"x": {"dims": [1, 32], "dtype": "real"}}}', "unknown dtype 'real'"),
        ('{"inputs": {"x": {"dims": [1], "kinds": ["rows"]}}}', "takes batch, seq and constant"),
        ('{"weights": {"w": {"dims": [2], "dtype": "int32", "values": [1]}}}', "do not fill"),
        ('{"weights": {"w": {"dims": [4000000000, 4000000000]}}}', "too large"),
        ('{"max_batch_size": 4, "max_batch_size": 8}', "appears twice"),
        ('{"max_batch_size": "4"}', "takes whole numbers from 1"),
        ("{", "not valid JSON: parse error at line 1"),
    ],
)
def test_a_bad_spec(refusal, tmp_path, spec, message):
    files = mlp().write(tmp_path)
    files[2].write_text(spec)
    assert message in refusal(*files)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--input", "x"], 2, "is not NAME=DIMS"),
        (["--input", "x=1,?"], 2, "is not NAME=DIMS"),
        (["--block", "3-1"], 2, "is not an op's position"),
        (["--max-batch", "0"], 2, "--max-batch"),
        (["--no-such-flag"], 2, "--no-such-flag"),
        (["--block", "2"], 1, "the net has 2 ops"),
        (["--backend", "tpu"], 1, "there is no backend 'tpu'; choose from 'ort'"),
        (["--server", "localhost"], 1, "must be HOST:PORT"),
    ],
)
def test_a_bad_flag(refusal, tmp_path, flags, status, message):
    assert message in refusal(*mlp().write(tmp_path), *flags, status=status)


@pytest.mark.parametrize(
    ("name", "newline"), [("NET.PBTXT", "\r\n"), ("net.prototxt", "\r"), ("a.b.Pb_Txt", "\n")]
)
def test_files_as_editors_save_them_give_the_same_net(tmp_path, name, newline):
    model = mlp()
    text = "# A comment\n" + text_format.MessageToString(model.net)
    net, spec, out = tmp_path / name, tmp_path / "spec.json", tmp_path / "out.pbtxt"
    net.write_bytes(text.replace("\n", newline).encode("utf-8-sig"))
    del model.spec["inputs"]
    spec.write_bytes(json.dumps(model.spec, indent=2).replace("\n", newline).encode("utf-8-sig"))
    summary = kerf("transform", "--input", "x=5x32", net, "--spec", spec, "-o", out)
    assert text_format.Parse(out.read_text(), caffe2_pb2.NetDef()) == mlp().transform().net
    assert summary.endswith(": 2 of 2 ops offloaded in 1 partition with 2.1 KiB of weights\n")


@pytest.mark.parametrize(
    "name", ["gpu_0/data", "input:0", "a=b", "x=1,2:int32", "-x", "d\u00e9j\u00e0 vu"]
)
def test_a_hint_for_a_blob_of_any_name(tmp_path, name):
    net = make_model([op("Relu", name, "y")], {name: ["b", 3]}, ["y"]).write(tmp_path)[0]
    shapes = json.loads(kerf("shapes", net, f"--input={name}=1x3X2:float32", "--json"))
    assert shapes[name]["dims"] == shapes["y"]["dims"] == [1, 3, 2]


def fill_every_field(message, depth):
    """Sets each field of Caffe2's own message to something that is not its default."""
    for field in message.DESCRIPTOR.fields:
        target = getattr(message, field.name)
        repeated = field.label == field.LABEL_REPEATED
        if field.message_type:
            if depth > 0:
                fill_every_field(target.add() if repeated else target, depth - 1)
            continue
        samples = {field.TYPE_STRING: "text", field.TYPE_BYTES: b"\xff\0", field.TYPE_BOOL: True}
        value = field.enum_type.values[-1].number if field.enum_type else samples.get(field.type, 3)
        target.append(value) if repeated else setattr(message, field.name, value)


@pytest.mark.parametrize("extension", ["pb", "pbtxt"])
def test_every_field_of_caffe2s_netdef_survives(tmp_path, extension):
    net = caffe2_pb2.NetDef()
    fill_every_field(net, depth=4)
    source, out = tmp_path / f"net.{extension}", tmp_path / f"out.{extension}"
    if extension == "pb":
        source.write_bytes(net.SerializeToString())
    else:
        source.write_text(text_format.MessageToString(net))
    kerf("transform", source, "-o", out)
    net.op[0].arg.add(name="net_pos", i=0)
    if extension == "pb":
        assert caffe2_pb2.NetDef.FromString(out.read_bytes()) == net
    else:
        assert text_format.Parse(out.read_text(), caffe2_pb2.NetDef()) == net


def test_shapes_give_kinds_and_reasons(tmp_path):
    ops = [op("Relu", "x", "y"), op("Mystery", "y", "z"), op("Relu", "z", "y")]
    model = make_model(ops, {"x": ["b", 3]}, ["y"])
    assert kerf("shapes", *model.write(tmp_path)).splitlines() == [
        "x  float32[batch<=5,3]",
        "y  not known: Mystery (op 1): kerf has no rule for this op type",
        "z  not known: Mystery (op 1): kerf has no rule for this op type",
    ]
    assert model.shapes()["x"] == {
        "dtype": "float32",
        "dims": [5, 3],
        "kinds": ["batch", "constant"],
    }
