"""Caffe2's lookups on kerf's kernel, and the other ops of ranking nets."""

import json

import numpy as np
import pytest
from caffe2.proto import caffe2_pb2

import op_cases
from harness import BUILD, HostError, kerf
from models import argument, assert_same, make_model, op

BAG, ROWS = 3, 50
FUSED = sorted(kind for kind in op_cases.CASES if kind.startswith("SparseLengths"))


def ranker(rows=ROWS, width=8, index_type=np.int64):
    ops = [op("SparseLengthsSum", ["table", "ids", "lengths"], "e"), op("FC", ["e", "w", "b"], "y")]
    inputs = {
        "ids": lambda rng, batch: rng.integers(rows, size=BAG * batch).astype(index_type),
        "lengths": lambda _, batch: np.full(batch, BAG, np.int32),
    }
    model = make_model(ops, inputs, ["y"], {"table": [rows, width], "w": [2, width], "b": [2]})
    model.spec["max_seq_size"] = BAG * model.spec["max_batch_size"]
    return model


def fused_in(model, folder, *flags):
    return json.loads(kerf("explain", *model.write(folder), "--json", *flags))["explanation"][
        "lookups"
    ]


@pytest.mark.parametrize("kind", FUSED)
def test_each_form_runs_on_the_kernel(tmp_path, kind):
    """test_ops.py has the answers."""
    model = op_cases.model_of(kind, range(12))
    assert len(fused_in(model, tmp_path, "--offload-lookups")) == len(model.net.op)


@pytest.mark.parametrize(
    ("ids", "lengths", "words"),
    [
        ([1, ROWS], [2], f"index {ROWS} at position 1 is outside its table of {ROWS} rows"),
        ([-1, 0], [2], "index -1 at position 0 is outside"),
        ([1, 2], [3, -1], "length 3 of bag 0 is more than the 2 indices left"),
        ([1, 2], [-1, 3], "length -1 of bag 0 is negative"),
        ([1, 2], [1, 0], "the lengths add up to 1, but there are 2 indices"),
    ],
)
def test_what_caffe2_refuses_is_an_error_that_names_it(host, shared_kerfd, ids, lengths, words):
    model = ranker()
    result = model.transform(server=shared_kerfd)
    assert result.host_types == []
    model.load(host, result.net)
    feeds = {"ids": np.array(ids), "lengths": np.array(lengths, np.int32)}
    with pytest.raises(RuntimeError):
        model.expected(feeds)
    with pytest.raises(HostError, match=words):
        host.run("model", feeds, ["y"])
    model.check(host, 2)


def reason_for_host(model, *flags):
    (host_op,) = model.transform(*flags).report["host_ops"]
    assert host_op["type"] == "SparseLengthsSum"
    return host_op["reason"]


def test_a_lookup_stays_on_the_host_where_that_is_faster(tmp_path):
    alone = ranker()
    del alone.net.op[1]
    alone.net.external_output[:] = ["e"]
    assert "a call for sparse ops alone is slower" in reason_for_host(alone)
    assert alone.transform("--offload-lookups").host_types == []

    unbounded = ranker()
    del unbounded.spec["max_seq_size"], unbounded.spec["inputs"]["ids"]
    assert "its list has no bound" in reason_for_host(unbounded)

    other = {"name": "other", "library": str(BUILD / "tests/libkerf_faulty.so"), "layout": "foxi"}
    (tmp_path / "config.json").write_text(json.dumps({"backends": [other]}))
    assert "no kernel for lookups" in reason_for_host(
        ranker(), "--config", tmp_path / "config.json"
    )


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_indices_without_a_hint_may_have_either_type(host, index_type):
    model = ranker(index_type=index_type)
    del model.spec["inputs"]["ids"]
    result = model.transform()
    assert result.host_types == []
    model.verify(host, result.net)


def test_a_large_table_is_lent_to_each_run(host):
    model = ranker(rows=20_000, width=16)
    net = model.transform().net
    assert net.op[0].input[-1] == "table"
    assert argument(net.op[0], "input_names").strings[-1] == b"kerf.table.table"
    model.verify(host, net)


def test_the_local_library_reads_a_large_table_where_caffe2_has_it(local):
    model = ranker(rows=20_000, width=16)
    model.load(local, model.transform().net)
    feeds = {**model.draw_inputs(3), "table": -model.weights["table"]}
    assert_same(local.run("model", feeds, ["y"]), model.expected(feeds))


def test_convert_and_a_plain_link_write_standard_ops(tmp_path):
    model = ranker()
    files = [*model.write(tmp_path), "--weights", model.write_init_net(tmp_path)]
    for command, has_kernel in [
        (["convert"], False),
        (["link"], False),
        (["link", "--kernels"], True),
    ]:
        kerf(*command, *files, "-o", tmp_path / "out.onnx")
        assert (b"PooledLookup" in (tmp_path / "out.onnx").read_bytes()) == has_kernel


def packed_in_init_net(folder, packer, packed):
    dims = [6, 4] if packer == "FbGemmPack" else [4, 6]
    model = make_model(
        [op("FbFCPacked", ["x", packed, "b"], "y")],
        {"x": ["b", 4]},
        ["y"],
        {"w": dims, "b": [6]},
        declare=False,
    )
    model.init_net = caffe2_pb2.NetDef.FromString(model.write_init_net(folder).read_bytes())
    model.init_net.op.append(op(packer, "w", packed))
    del model.spec["weights"]
    return model, model.transform("--weights", model.write_init_net(folder))


@pytest.mark.parametrize("packer", ["FbGemmPack", "FbGemmPackTranspose"])
def test_a_weight_that_the_init_net_packs(host, tmp_path, packer):
    model, result = packed_in_init_net(tmp_path, packer, "packed")
    assert result.host_types == []
    model.verify(host, result.net)


def test_a_weight_that_is_packed_in_place_stays_on_the_host(tmp_path):
    _, result = packed_in_init_net(tmp_path, "FbGemmPack", "w")
    assert result.host_types == ["FbFCPacked"]
