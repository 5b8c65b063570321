"""Gather, perhaps Mul, and a reduction: what is fused, and what is left alone."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
import torch

from bags import ROWS, export
from harness import kerf
from onnx_models import LIBRARY, assert_same, floats, parse, save, thin_session

FIRST_SEED = 24 * int(os.environ.get("KERF_SEED", "0"))


def lookup(body, inputs="", outputs="float[b, 5] y", **weights):
    text = f"g (int64[b, n] ids{inputs}) => ({outputs}) {{ {body} }}"
    return parse(text, weights={"table": (ROWS, 5), "axis": np.array([1]), **weights})


SUM = "rows = Gather(table, ids)  y = ReduceSum<keepdims=0>(rows, axis)"


def ids(*dims):
    return np.random.default_rng(0).integers(-ROWS, ROWS, dims)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 24))
def test_a_random_form_is_fused_and_gives_the_same_answers(fuse, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rank, opset, keeps = pick(1, 2, 3), pick(11, 13, 18), pick(0, 1)
    reduction, index_type = pick("ReduceSum", "ReduceMean", "ReduceMax"), pick("int32", "int64")
    stored, computed = pick(*[("float", "float")] * 2, ("float16", "float"), ("float16", "float16"))
    types = {"float": np.float32, "float16": np.float16}
    names = [f"d{axis}" for axis in range(rank)]
    # Each of the weights' axes is the indices', or is broadcast.
    spread = [pick(name, name, "1") for name in names[pick(0, 0, rank - 1) :]]
    weighted, axis = pick(False, True), pick(rank - 1, -2)
    by_input = opset >= (13 if reduction == "ReduceSum" else 18)
    body = [
        "gathered = Gather(table, ids)",
        "rows = Cast<to=1>(gathered)" if stored != computed else "",
        f"terms = Mul({pick('rows, w', 'w, rows')})" if weighted else "",
        f"y = {reduction}<keepdims={keeps}"
        + (">(terms, axis)" if by_input else f", axes=[{axis}]>(terms)"),
    ]
    text = " ".join(body)
    text = text if weighted else text.replace("terms", "rows")
    text = text if stored != computed else text.replace("gathered", "rows")
    inputs = f"{index_type}[{','.join(names)}] ids, {computed}[{','.join([*spread, '1'])}] w"
    width = int(rng.integers(1, 70))
    result = ",".join([*names[:-1], *["1"] * keeps, str(width)])
    weights = {"table": floats(ROWS, width).astype(types[stored]), "axis": np.array([axis])}
    fused = fuse(
        parse(f"g ({inputs}) => ({computed}[{result}] y) {{ {text} }}", opset, weights=weights)
    )
    assert len(fused.lookups) == 1
    assert "Gather" not in fused.ops

    # ONNX Runtime 1.24 does not reduce a negative axis of an empty tensor.
    for least in [1, 1, 1] + [0] * 3 * (axis >= 0):
        sizes = {
            "1": 1,
            **{name: int(rng.integers(least, 4 if least == 0 else 9)) for name in names},
        }
        feeds = {
            "ids": rng.integers(-ROWS, ROWS, [sizes[name] for name in names]).astype(index_type),
            "w": floats(*(sizes[name] for name in spread), 1).astype(types[computed]),
        }
        fused.check(feeds, 4e-3 if computed == "float16" else 1e-5)


class Masked(torch.nn.Embedding):
    def forward(self, ids, mask):
        return (super().forward(ids) * mask.unsqueeze(-1)).sum(1), super().forward(ids[:, :2]).mean(
            1
        )


@pytest.mark.parametrize("dynamo", [False, True])
def test_what_pytorch_writes_for_an_embedding_and_a_sum(fuse, tmp_path, dynamo):
    feeds = {"ids": abs(ids(3, 6)) % ROWS, "mask": floats(3, 6)}
    fused = fuse(export(Masked(ROWS, 20), feeds, tmp_path / "masked.onnx", dynamo))
    assert fused.poolings == ["weighted sum", "mean"]
    assert fused.ops.count("PooledLookup") == 1
    fused.check(feeds)


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(lookup(SUM, outputs="float[b, 5] y, float[b, n, 5] rows"), id="rows returned"),
        pytest.param(
            lookup(SUM + " z = Relu(rows)", outputs="float[b, 5] y, float[b, n, 5] z"),
            id="a second reader",
        ),
        pytest.param(lookup(SUM, outputs="float[n, 5] y", axis=np.array([0])), id="over the batch"),
        pytest.param(lookup(SUM, outputs="float[b, n] y", axis=np.array([2])), id="over columns"),
        pytest.param(lookup(SUM, outputs="float[b] y", axis=np.array([1, 2])), id="over two axes"),
        pytest.param(
            lookup(
                SUM.replace("Gather", "Gather<axis=1>"), outputs="float[5, n] y", table=(5, ROWS)
            ),
            id="columns gathered",
        ),
        pytest.param(
            lookup(
                SUM.replace("y = ", "s = Mul(rows, w)  y = ").replace("(rows, a", "(s, a"), w=(5,)
            ),
            id="a weight for each column",
        ),
        pytest.param(lookup(SUM.replace("ReduceSum", "ReduceL2")), id="another reduction"),
        pytest.param(
            lookup(SUM, outputs="int64[b, 5] y", table=np.arange(5 * ROWS).reshape(ROWS, 5)),
            id="integers",
        ),
    ],
)
def test_what_is_no_pooled_lookup_is_left_alone(fuse, model):
    fused = fuse(model)
    assert fused.lookups == []
    fused.check({"ids": ids(3, 4)})


def test_a_table_that_the_caller_may_replace(fuse):
    fused = fuse(lookup(SUM, f", float[{ROWS}, 5] table"))
    assert fused.ops == ["PooledLookup"]
    fused.check({"ids": ids(3, 4)})
    fused.check({"ids": ids(3, 4), "table": floats(ROWS, 5)})


def test_threads_share_a_large_batch_and_one_bad_index_fails_it(fuse):
    fused = fuse(lookup(SUM))
    many = ids(900, 40)
    fused.check({"ids": many})
    many[700, 3] = -ROWS - 1
    fused.check_refused({"ids": many}, f"index {-ROWS - 1} at position {700 * 40 + 3} is outside")


def test_the_newest_onnx_runtime_runs_the_kernel(fuse, tmp_path):
    fused = fuse(lookup(SUM))
    script = """if True:
        import json, sys, numpy, onnxruntime as ort
        options = ort.SessionOptions()
        options.register_custom_ops_library(sys.argv[1])
        feeds = {"ids": numpy.array(json.load(sys.stdin))}
        print(ort.InferenceSession(sys.argv[2], options).run(None, feeds)[0].tolist())"""
    many = ids(900, 40)
    command = [os.environ["KERF_PYPI_PYTHON"], "-c", script, LIBRARY, fused.linked]
    answer = subprocess.check_output(command, input=str(many.tolist()), text=True)
    assert_same([np.float32(json.loads(answer))], fused.plain.run(None, {"ids": many}))


def test_a_server_keeps_links_with_and_without_kernels_apart(kerfd, tmp_path):
    source = save(lookup(SUM), tmp_path / "model.onnx")
    kerf(
        "transform",
        source,
        "-o",
        tmp_path / "thin.onnx",
        "--model-id",
        "m",
        "--server",
        kerfd.address,
    )
    for flags, ops in [(["--kernels"], ["PooledLookup"]), ([], ["Gather", "ReduceSum"])]:
        out = tmp_path / "linked/model.onnx"
        kerf("link", "--model", "m", "-o", out, "--server", kerfd.address, *flags)
        assert [node.op_type for node in onnx.load(out).graph.node] == ops


@pytest.mark.parametrize(
    ("attribute", "numbers", "words"),
    [
        ("pooling", [3], "the wrong pooling"),
        ("storage", [], "storage"),
        ("weighted", [1], "the wrong number of inputs"),
    ],
)
def test_a_damaged_op_does_not_open(fuse, shared_kerfd, attribute, numbers, words):
    linked = fuse(lookup(SUM)).linked
    model = onnx.load(linked, load_external_data=False)
    next(it for it in model.graph.node[0].attribute if it.name == attribute).ints[:] = numbers
    with pytest.raises(Exception, match=words):
        thin_session(save(model, linked.with_name("damaged.onnx")), shared_kerfd)
