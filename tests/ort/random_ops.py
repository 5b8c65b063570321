"""The patterns of ops that random models are drawn from. Each adds to a random_models.Drawing."""

import numpy as np

SHAPED = range(1, 6)


class Unsuitable(Exception):
    """The pattern does not fit the tensors that it drew."""


def axis_of(d, name):
    return d.random.randrange(len(d.shape(name)))


def size(d):
    """An int64[1] that is computed from shapes."""
    source = d.pick(rank=SHAPED)
    axis = axis_of(d, source)
    if d.random.random() < 0.5:
        value = d.op(f"Shape<start={axis}, end={axis + 1}>", source)
    else:
        value = d.op("Gather", d.op("Shape", source), d.ints(axis))
    how = d.random.random()
    if how < 0.25:
        other = d.op(f"Shape<start={axis}, end={axis + 1}>", d.random.choice(d.inputs).name)
        return d.op(d.random.choice(["Sub", "Sub", "Add", "Min", "Max", "Mul"]), value, other)
    if how < 0.45:
        return d.op(d.random.choice(["Add", "Sub", "Mul", "Div", "Mod"]), value, d.ints(2))
    return value


def reduce(d, kind, source, axis, keep=1):
    if d.opset >= 18 or kind == "Sum":
        return d.op(f"Reduce{kind}<keepdims={keep}>", source, d.ints(axis))
    return d.op(f"Reduce{kind}<keepdims={keep}, axes=[{axis}]>", source)


def unary(d):
    d.op(d.random.choice(["Relu", "Neg", "Abs", "Tanh", "Sigmoid", "Identity", "Erf"]), d.pick())


def binary(d):
    d.op(d.random.choice(["Add", "Sub", "Mul", "Max"]), d.pick(), d.pick())


def projection(d):
    source = d.pick(rank=SHAPED)
    result = d.op("MatMul", source, d.weight(d.shape(source)[-1], d.random.choice([8, 160])))
    if d.random.random() < 0.5:
        d.op("Add", result, d.weight(d.shape(result)[-1]))


def scores(d):
    keys = d.op("Transpose<perm=[0, 2, 1]>", d.pick(rank=[3]))
    d.op("Softmax", d.op("MatMul", d.pick(rank=[3]), keys))


def normalization(d):
    source = d.op("Add", d.pick(rank=[3]), d.pick(rank=[3]))
    width = d.shape(source)[-1]
    d.op("LayerNormalization", source, d.weight(width), d.weight(width))


def reduction(d):
    source = d.pick(rank=SHAPED)
    kind = d.random.choice(["Sum", "Mean", "Max", "L2"])
    reduce(d, kind, source, d.random.choice([axis_of(d, source), -1]), d.random.randrange(2))


def layout(d):
    source = d.pick(rank=SHAPED)
    axis = axis_of(d, source)
    d.random.choice(
        [
            lambda: d.op("Transpose", source),
            lambda: d.op(f"Flatten<axis={axis}>", source),
            lambda: d.op("Unsqueeze", source, d.ints(axis)),
            lambda: d.op("Squeeze", source, d.ints(axis)),
            lambda: d.op("Squeeze", source),
            lambda: d.op(f"Concat<axis={axis}>", source, d.pick(rank=SHAPED)),
            lambda: d.op(f"Gather<axis={axis}>", source, d.constant(d.random.choice([0, -1]))),
            lambda: d.op(
                f"Split<axis={axis}{', num_outputs=2' * (d.opset >= 18)}>", source, outputs=2
            ),
            lambda: d.op(
                "Reshape", source, d.ints(*d.random.choice([(0, -1), (-1, 4), (0, 0, 2, -1)]))
            ),
        ]
    )()


ARITHMETIC = [unary, binary, binary, projection, scores, normalization, reduction, layout, layout]


def size_as_value(d):
    d.op("Add", d.pick(), d.op("Cast<to=1>", size(d)))


def reshape(d):
    parts = [size(d), d.ints(-1), *d.random.choice([[], [d.ints(2)], [size(d)]])]
    d.random.shuffle(parts)
    allow = d.random.choice([0, 0, 1])
    d.op(f"Reshape<allowzero={allow}>", d.pick(rank=SHAPED), d.op("Concat<axis=0>", *parts))


def reshape_like(d):
    d.op(d.random.choice(["Reshape", "Expand"]), d.pick(), d.op("Shape", d.pick(rank=SHAPED)))


def computed_slice(d):
    source = d.pick(rank=SHAPED)
    start, end = d.random.choice(
        [
            lambda: (d.ints(0), d.op("Add", size(d), d.ints(1))),
            lambda: (d.ints(0), size(d)),
            lambda: (size(d), d.ints(2**63 - 1)),
            lambda: (d.op("Neg", size(d)), d.ints(2**31 - 1)),
            lambda: (d.ints(1), d.ints(-1)),
        ]
    )()
    d.op(
        "Slice", source, start, end, d.ints(axis_of(d, source)), d.ints(d.random.choice([1, 1, 2]))
    )


def reversed_slice(d):
    source = d.pick(rank=SHAPED)
    end = d.ints(d.random.choice([0, -(2**63), 2**63 - 1]))
    d.op("Slice", source, d.ints(-1), end, d.ints(axis_of(d, source)), d.ints(-1))


def positions(d):
    count = d.op("Squeeze", d.op("Add", size(d), d.ints(1)), d.ints(0))
    d.op("Cast<to=1>", d.op("Range", d.constant(d.random.randrange(2)), count, d.constant(1)))


def filled(d):
    d.op("ConstantOfShape<value=float[1] {2}>", d.op("Concat<axis=0>", size(d), d.ints(8)))


def enlarged(d):
    source = d.pick(rank=[2])
    if d.random.random() < 0.5:
        d.op("Tile", source, d.op("Concat<axis=0>", d.ints(1), size(d)))
    else:
        d.op("Pad", source, d.op("Concat<axis=0>", d.ints(0, 1, 0), size(d)))


def resized(d):
    image = d.op("Unsqueeze", d.pick(rank=[3]), d.ints(1))
    if d.random.random() < 0.5:
        d.op("Resize", image, "", d.constant([1, 1, d.random.choice([1.4, 1.5]), 0.625], "float32"))
    else:
        sizes = d.op("Concat<axis=0>", d.op("Shape<end=2>", image), d.ints(3, 4))
        d.op('Resize<mode="linear">', image, "", "", sizes)


def window(d):
    image = d.op("Transpose<perm=[0, 2, 1]>", d.pick(rank=[3]))
    stride, ceil = d.random.choice([1, 2]), d.random.randrange(2)
    if d.random.random() < 0.5:
        d.op(f"Conv<strides=[{stride}], pads=[1, 1]>", image, d.weight(16, d.shape(image)[1], 3))
    else:
        d.op(f"MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode={ceil}>", image)


def detections(d):
    values = d.op("Reshape", d.random.choice(d.inputs).name, d.ints(-1))
    keep = d.op("Greater", values, d.constant(d.random.choice([0, 1.2]), "float32"))
    if d.random.random() < 0.5:
        kept = d.op("Compress", values, keep)
    else:
        kept = d.op("Gather", values, d.op("Squeeze", d.op("NonZero", keep), d.ints(0)))
    d.op("TopK<axis=0>", kept, d.op("Min", d.op("Shape", kept), d.ints(3)), outputs=2)


def branch(d):
    source = d.pick(rank=SHAPED)
    test = d.op(
        d.random.choice(["Equal", "Greater"]), size(d), d.random.choice([d.ints(1), size(d)])
    )
    other = d.random.choice(
        [f"Concat<axis=0>({source}, {source})", f"Neg({source})", f"Flatten({source})"]
    )
    first, second = d.name(), d.name()
    d.op(
        f"""If<then_branch = a () => ({first}) {{ {first} = Relu({source}) }},
               else_branch = b () => ({second}) {{ {second} = {other} }}>""",
        test,
    )


def loop(d):
    source = d.pick(rank=SHAPED)
    rounds = d.op("Squeeze", d.op("Min", size(d), d.ints(3)), d.ints(0))
    n = d.name()
    step = d.random.choice([f"Concat<axis=0>({n}s, {source})", f"Add({n}s, {source})"])
    d.op(
        f"""Loop<body = b (int64 {n}i, bool {n}c, float[] {n}s)
                  => (bool {n}d, float[] {n}t, float[] {n}e) {{
              {n}d = Identity({n}c)  {n}t = {step}  {n}e = Neg({source}) }}>""",
        rounds,
        "",
        source,
        outputs=2,
    )


def contrib(d):
    source = d.pick(rank=SHAPED)
    d.op(d.random.choice(["com.microsoft.Gelu", "com.microsoft.QuickGelu"]), source)


SHAPING = [
    *(size_as_value, reshape, reshape_like, computed_slice, computed_slice, positions, filled),
    *(reversed_slice, enlarged, resized, window, detections, branch, loop, contrib),
]


def root_mean_square(d):
    """Its squares overflow float16."""
    source = d.pick(rank=SHAPED)
    large = d.op("MatMul", source, d.weight(d.shape(source)[-1], 8, scale=200))
    squares = d.op("Mul", large, large)
    if d.random.random() < 0.3:
        squares = d.op("Reshape", squares, d.op("Shape", large))
    d.op("Div", large, d.op("Sqrt", reduce(d, "Mean", squares, -1)))


def in_float32(d):
    wide = d.op("Cast<to=1>", d.pick())
    d.op("Cast<to=10>", d.op(d.random.choice(["Exp", "Softplus", "Sin"]), wide))


def idle_cast(d):
    d.op("Relu", d.op("Cast<to=10>", d.pick()))


HALF = [root_mean_square, root_mean_square, in_float32, in_float32, in_float32, idle_cast]


def _parameters(d, scale=0.03):
    middle = 0 if d.storage == "int8" else 128
    zero = middle + d.random.choice([0, 0, -9, -128])
    return d.constant(scale * d.random.uniform(1, 2), "float32"), d.constant(zero, d.storage)


def _pair(d, source):
    parameters = _parameters(d)
    return d.op("DequantizeLinear", d.op("QuantizeLinear", source, *parameters), *parameters)


def _integers(d, *shape):
    # Small enough that no CPU's 16-bit sums saturate.
    values = d.constant(d.rng.integers(-60, 60, shape), "int8")
    return values, d.constant(0.004, "float32"), d.constant(0, "int8")


def _dequantized_input(d):
    was_pair = (
        d.nodes and d.nodes[-1].op_type == "DequantizeLinear" and d.nodes[-1].output[0] == d.last
    )
    return d.last if was_pair and d.random.random() < 0.8 else _pair(d, d.last)


def quantized_group(d):
    source = _dequantized_input(d)
    result = d.random.choice(
        [
            lambda: d.op("Conv", source, d.op("DequantizeLinear", *_integers(d, 64, 64, 1, 1))),
            lambda: d.op("MatMul", source, d.op("DequantizeLinear", *_integers(d, 3, 3))),
            lambda: d.op(d.random.choice(["Add", "Mul"]), source, _pair(d, d.inputs[0].name)),
            lambda: d.op(d.random.choice(["Sigmoid", "LeakyRelu", "Softmax", "Tanh"]), source),
            lambda: d.op("AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>", source),
        ]
    )()
    if d.random.random() < 0.4:
        result = d.op(d.random.choice(["Relu", "Transpose<perm=[0, 1, 3, 2]>"]), result)
    d.last = _pair(d, result)


def integer_kernel(d):
    before, after = _parameters(d), _parameters(d)
    source = d.op("QuantizeLinear", d.last, *before)
    result = d.op("QLinearConv", source, *before, *_integers(d, 64, 64, 1, 1), *after)
    d.last = d.op("DequantizeLinear", result, *after)


def dynamic_quantization(d):
    source, scale, zero = d.op("DynamicQuantizeLinear", d.last, outputs=3)
    weight, weight_scale, weight_zero = _integers(d, 3, 3)
    product = d.op("Cast<to=1>", d.op("MatMulInteger", source, weight, zero, weight_zero))
    scaled = d.op("Mul", product, d.op("Mul", scale, weight_scale))
    d.last = d.op("Add", scaled, d.constant(np.arange(3), "float32"))


def left_in_float(d):
    d.last = d.op(d.random.choice(["Neg", "Abs"]), d.last)


QUANTIZED = [*[quantized_group] * 5, integer_kernel, dynamic_quantization, left_in_float]
