"""Which graphs are proved to keep their rows apart, and that those then do."""

import os

import numpy as np
import onnx
import pytest

import random_ops
from joined import Joined, verdict_on
from onnx_models import floats, parse
from random_models import Drawing, declaration
from test_real_models import LIGHT, MINILM_BOUNDS, minilm, tokens

BATCHES = (1, 3, 2, 1)
SEEDS = int(os.environ.get("KERF_ROW_SEEDS", "150"))
NUMBERS = {
    name: np.array(value)
    for name, value in {
        "i0": 0,
        "i1": 1,
        "l0": [0],
        "l1": [1],
        "l2": [2],
        "l4": [4],
        "open": [-1],
        "end": [2**63 - 1],
    }.items()
}
SIZES = "s = Shape(x)  b = Slice(s, l0, l1)  t = Slice(s, l1, l2) "
# The rows' numbers as a column, and the tokens' as a row.
PLACES = SIZES + (
    "n = Squeeze(b)  m = Squeeze(t)  i = Range(i0, n, i1)  j = Range(i0, m, i1) "
    "row = Unsqueeze(i, l1)  token = Unsqueeze(j, l0) "
)
FLAT = "flat = Flatten<axis=2>(x)  start = Mul(row, {})  at = Add({}, start)  y = Gather(flat, at)"
PAIRS = (
    "to = Slice(s, l0, l2)  e = Expand(row, to)  f = Expand(token, to)  u = Unsqueeze(e, l2) "
    "v = Unsqueeze(f, l2)  at = Concat<axis=2>({})  y = GatherND(x, at)"
)


def graph(body, inputs="float[batch, seq, 4] x", outputs="y", **weights):
    weights = {
        "w": (4, 4),
        **NUMBERS,
        **{k: np.array(v) if isinstance(v, list) else v for k, v in weights.items()},
    }
    model = parse(f"g ({inputs}) => () {{ {body} }}", weights=weights, com_microsoft=1)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


ACCEPTED = {
    "rows second": graph("y = Transpose<perm=[1, 0, 2]>(x)"),
    "merged with tokens": graph(
        SIZES + "r = Reshape(x, to)  m = MatMul(r, w)  y = Reshape(m, s)", to=[-1, 4]
    ),
    "merged behind tokens": graph(
        "p = Transpose<perm=[1, 0, 2]>(x)  s = Shape(p)  r = Reshape(p, to)  m = Gemm(r, w) "
        "q = Reshape(m, s)  y = Transpose<perm=[1, 0, 2]>(q)",
        to=[-1, 4],
    ),
    "merged with heads": graph(
        SIZES + "h = Mul(b, l2)  p = Transpose<perm=[1, 0, 2]>(x)  to = Concat<axis=0>(t, h, l2) "
        "r = Reshape(p, to)  q = Transpose<perm=[1, 0, 2]>(r)  k = Transpose<perm=[1, 2, 0]>(r) "
        "a = MatMul(q, k)  y = Softmax(a)"
    ),
    "a token for each row": graph(
        SIZES + "to = Concat<axis=0>(b, l1, l4)  e = Expand(cls, to)  y = Concat<axis=1>(e, x)",
        cls=(1, 1, 4),
    ),
    "the length as a value": graph(SIZES + "f = Cast<to=1>(t)  y = Div(x, f)"),
    "the whole batch sliced": graph("y = Slice(x, l0, end, l0)"),
    "each row's own, by flat positions": graph(PLACES + FLAT.format("t", "token")),
    "each row's own, by pairs": graph(PLACES + PAIRS.format("u, v")),
    "einsum": graph('y = Einsum<equation="...sd,...td->s...t">(x, x)'),
    "recurrent": graph(
        "p = Transpose<perm=[1, 0, 2]>(x)  y, z = LSTM<hidden_size=3>(p, a, r)",
        outputs="y z",
        a=(1, 12, 4),
        r=(1, 12, 3),
    ),
    "fused attention": graph(
        "a = com.microsoft.Attention<num_heads=2>(x, qkv, bias) "
        "n = com.microsoft.SkipLayerNormalization(a, x, g, g) "
        "m = com.microsoft.MultiHeadAttention<num_heads=2>(n, x, x) "
        "y = com.microsoft.BiasGelu(m, g)",
        qkv=(4, 12),
        bias=(12,),
        g=(4,),
    ),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_rows_are_followed_wherever_they_move(one_slot, tmp_path, name):
    requests = [{"x": floats(batch, 3, 4, seed=i)} for i, batch in enumerate(BATCHES)]
    Joined(ACCEPTED[name], tmp_path, one_slot).check(requests)


@pytest.mark.parametrize(
    ("body", "op", "reason"),
    [
        ("m = ReduceMean(x, l0)  y = Sub(x, m)", "ReduceMean", "mixes rows"),
        ("m = ReduceMax(x)  y = Sub(x, m)", "ReduceMax", "mixes rows"),
        ("y = Softmax<axis=0>(x)", "Softmax", "mixes rows"),
        ("y = LayerNormalization<axis=0>(x, one)", "LayerNormalization", "mixes rows"),
        ("y = CumSum(x, i0)", "CumSum", "mixes rows"),
        ("y = Concat<axis=0>(x, x)", "Concat", "mixes rows"),
        ("f = Flatten(x)  y = Gemm<transB=1>(f, f)", "Gemm", "do not line up"),
        (
            "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
            "DynamicQuantizeLinear",
            "all rows",
        ),
        (
            SIZES + "f = Cast<to=1>(b)  r = Sqrt(f)  y = Div(x, r)",
            "Div",
            "number of rows as a value",
        ),
        ("n = Size(x)  f = Cast<to=1>(n)  y = Add(x, f)", "Add", "number of rows as a value"),
        (SIZES + "y = Slice(x, l0, b, l1)", "Slice", "number of rows as a value"),
        (
            SIZES + "n = Squeeze(b)  r = Range(i0, n, i1)  f = Cast<to=1>(r) "
            "u = Unsqueeze(f, both)  y = Add(x, u)",
            "Range",
            "position",
        ),
        (SIZES + "r = Slice(w, l0, b)  u = Unsqueeze(r, l1)  y = Add(x, u)", "Slice", "position"),
        (PLACES + FLAT.format("l2", "token"), "Range", "position"),
        (PLACES + FLAT.format("t", "l1"), "Range", "position"),
        (PLACES + FLAT.format("t", "row"), "Range", "position"),
        (PLACES + PAIRS.format("v, u"), "Range", "position"),
        (PLACES + PAIRS.format("u, u"), "Range", "position"),
        ("y = Slice(x, l1, end, l0)", "Slice", "position"),
        ("y = Gather(x, i0)", "Gather", "mixes rows"),
        ("u = Unsqueeze(w, l1)  y = Add(x, u)", "Add", "position"),
        (
            "p = Transpose<perm=[1, 0, 2]>(x)  y = Flatten<axis=2>(p)",
            "Flatten",
            "one row after another",
        ),
        (SIZES + "to = Concat<axis=0>(t, b, l4)  y = Reshape(x, to)", "Reshape", "mixes rows"),
        ("r = ReduceSum(x, l1)  y = Squeeze(r)", "Squeeze", "no axes"),
        (SIZES + "y = ConstantOfShape(t)", "ConstantOfShape", "no batch axis"),
    ],
)
def test_what_mixes_rows_is_refused_by_name(shared_kerfd, tmp_path, body, op, reason):
    hazard = verdict_on(graph(body, one=(1,), both=[1, 2]), tmp_path, shared_kerfd)
    assert hazard.startswith(op + " (op ")
    assert reason in hazard


def test_inputs_may_name_the_batch_differently_and_are_then_checked(one_slot, tmp_path):
    joined = Joined(graph("y = Add(x, z)", "float[N, 4] x, float[unk_7, 4] z"), tmp_path, one_slot)
    alike = [{"x": floats(n, 4), "z": floats(n, 4, seed=n)} for n in BATCHES]
    broadcast = {"x": floats(3, 4), "z": floats(1, 4)}
    joined.check([*alike, broadcast, broadcast], runs=3)


def test_an_input_without_rows_must_be_the_same(one_slot, tmp_path):
    joined = Joined(graph("y = Mul(x, scale)", "float[N, 4] x, float[1] scale"), tmp_path, one_slot)
    joined.check([{"x": floats(2, 4), "scale": np.float32([i % 2])} for i in range(6)], runs=2)


def test_a_length_that_comes_first_is_no_list(one_slot, tmp_path):
    body = "u = Unsqueeze(steps, l1)  y = Add(x, u)"
    joined = Joined(graph(body, "float[seq, batch] x, float[seq] steps"), tmp_path, one_slot)
    joined.check(
        [{"x": floats(n, 2, seed=i), "steps": floats(n)} for i, n in enumerate((3, 4, 3, 4))],
        runs=2,
    )


def test_minilm_is_joined_across_lengths(one_slot, tmp_path):
    padding = "input_ids=0,attention_mask=0,token_type_ids=0"
    joined = Joined(minilm(), tmp_path, one_slot, *MINILM_BOUNDS, "--pad", padding)
    requests = [tokens(*sizes) for sizes in [(1, 30), (2, 5), (3, 28), (1, 5), (1, 32)]]
    joined.check(requests, runs=2)


def test_minilm_with_dynamic_quantization_is_refused(shared_kerfd, tmp_path):
    hazard = verdict_on(minilm("model_quantized.onnx"), tmp_path, shared_kerfd, *MINILM_BOUNDS)
    assert hazard.startswith("DynamicQuantizeLinear")


def test_resnet_with_a_batch_that_varies(shared_kerfd, tmp_path):
    model = onnx.load(next(path for path in LIGHT if "resnet50" in path.name))
    assert verdict_on(model, tmp_path, shared_kerfd) == "no input has a batch dimension that varies"
    next(it for it in model.graph.input if "data" in it.name).type.tensor_type.shape.dim[
        0
    ].dim_param = "N"
    assert "Reshape" in verdict_on(model, tmp_path, shared_kerfd)
    (flattening,) = (node for node in model.graph.node if node.op_type == "Reshape")
    flattening.op_type = "Flatten"
    del flattening.input[1]
    assert verdict_on(model, tmp_path, shared_kerfd) == ""


def size_of(d, x, axis):
    return d.op("Gather", d.op("Shape", x), d.ints(axis))


def any_axis(d, x):
    return d.random.randrange(-len(d.shape(x)), len(d.shape(x)))


def regroup(d):
    """Merges neighbours or swaps sizes, with each size computed, fixed, copied or left open."""
    x = d.pick(rank=range(1, 5))
    sizes = [(size_of(d, x, axis), size) for axis, size in enumerate(d.shape(x))]
    at = d.random.randrange(len(sizes))
    (a, n), (b, m) = sizes[at - 1], sizes[at]
    how = d.random.choice(["merge", "merge", "split", "swap"] if at else ["split"])
    if how == "split" and m % 2 == 0:
        sizes[at : at + 1] = d.random.sample(
            [(d.ints(2), 2), (d.op("Div", b, d.ints(2)), m // 2)], 2
        )
    elif how != "split":
        sizes[at - 1 : at + 1] = (
            [(d.op("Mul", a, b), n * m)] if how == "merge" else [(b, m), (a, n)]
        )
    parts = [
        d.random.choices([name, d.ints(size), d.ints(0)], [12, 1, 1])[0] for name, size in sizes
    ]
    if d.random.random() < 0.5:
        parts[d.random.randrange(len(parts))] = d.ints(-1)
    d.op("Reshape", x, d.op("Concat<axis=0>", *parts))


def reshape_like_another(d):
    d.op(
        d.random.choice(["Reshape", "Expand"]),
        d.pick(),
        d.op("Shape", d.random.choice([*d.example][:9])),
    )


def transpose(d):
    x = d.pick(rank=range(2, 6))
    d.op(f"Transpose<perm={d.random.sample(range(len(d.shape(x))), len(d.shape(x)))}>", x)


def along_an_axis(d):
    x = d.pick(rank=range(1, 6))
    axis = any_axis(d, x)
    d.random.choice(
        [
            lambda: d.op(f"Softmax<axis={axis}>", x),
            lambda: d.op(f"Flatten<axis={axis}>", x),
            lambda: d.op(f"Concat<axis={axis}>", x, d.pick()),
            lambda: d.op(
                f"Gather<axis={axis}>", x, d.random.choice([d.ints(0, -1), d.constant(0)])
            ),
            lambda: d.op(f"LayerNormalization<axis={axis}>", x, d.weight(*d.shape(x)[axis:])),
            lambda: d.op(f"ReduceSum<keepdims={d.random.randrange(2)}>", x, d.ints(axis)),
            lambda: d.op("CumSum", x, d.constant(axis)),
            lambda: d.op("Unsqueeze", x, d.ints(axis)),
            lambda: d.op("Squeeze", x, d.ints(axis)),
            lambda: d.op(
                "Slice",
                x,
                d.ints(d.random.choice([0, 0, -1])),
                size_of(d, x, any_axis(d, x)),
                d.ints(axis),
            ),
            lambda: d.op("Tile", x, d.ints(*(d.random.choice([1, 1, 2]) for _ in d.shape(x)))),
            lambda: d.op(
                "Pad", x, d.ints(*(d.random.choice([0, 0, 0, 1]) for _ in 2 * d.shape(x)))
            ),
            lambda: d.op("Mul", x, d.op("Cast<to=1>", size_of(d, x, axis))),
        ]
    )()


def gather_by_place(d):
    x = d.pick(rank=range(2, 5))
    counts = [size_of(d, x, d.random.choice([axis] * 5 + [0, 1])) for axis in (0, 1, 1)]
    first, second = (
        d.op("Range", d.constant(0), d.op("Squeeze", it), d.constant(1)) for it in counts[:2]
    )
    places = d.op("Add", d.op("Mul", d.op("Unsqueeze", first, d.ints(1)), counts[2]), second)
    d.op("Gather", d.op("Flatten<axis=2>", x), places)


def combine(d):
    x = d.pick(rank=range(1, 6))
    weight = d.weight(*(d.random.choice([1, 1, size]) for size in d.shape(x)))
    other = d.random.choice([d.pick(), d.pick(), weight, d.weight(d.shape(x)[-1], 3)])
    d.op(d.random.choice(["Add", "Mul", "MatMul"]), *d.random.sample([x, other], 2))


def draw(seed):
    d = Drawing(seed, "float32")
    d.add_input("float32", ["batch", "seq", 4])
    own = [
        regroup,
        regroup,
        reshape_like_another,
        transpose,
        transpose,
        along_an_axis,
        along_an_axis,
        combine,
    ]
    d.grow(
        [*own, gather_by_place] if seed % 4 else random_ops.ARITHMETIC + random_ops.SHAPING,
        d.random.randint(2, 5),
    )
    last = d.pick()
    needed = {last}
    for node in reversed(d.nodes):
        if needed & {*node.output}:
            needed.update(node.input, d.example if node.op_type in ("If", "Loop") else ())
    d.nodes = [node for node in d.nodes if needed & {*node.output}]
    model = d.undeclared()
    del model.graph.output[:]
    model.graph.output.append(declaration(last, d.example[last], None))
    return model


def runs_in(session, feeds):
    """ONNX Runtime's optimizer breaks some valid models."""
    try:
        return bool(session.run(None, feeds))
    except Exception:
        return False


def test_whenever_the_proof_says_yes_joined_and_separate_runs_agree(one_slot, tmp_path):
    first, verdicts = SEEDS * int(os.environ.get("KERF_SEED", "0")), []
    for seed in range(first, first + SEEDS):
        model = draw(seed)
        requests = [{"x0": floats(batch, 5, 4, seed=i)} for i, batch in enumerate((2, 1, 3, 2))]
        if not model.graph.node:
            continue
        # With a bound of its own, since an equal graph may be due for a run apart.
        joined = Joined(model, tmp_path / str(seed), one_slot, "--max-batch", 8 + seed)
        if joined.thin.ops != ["Onnxifi"] or not runs_in(joined.plain, requests[0]):
            continue
        verdicts.append(joined.partition["batchable"])
        if verdicts[-1]:
            print(seed, onnx.printer.to_text(model.graph))
            joined.check(requests)
    assert min(verdicts.count(True), verdicts.count(False)) > SEEDS / 5
