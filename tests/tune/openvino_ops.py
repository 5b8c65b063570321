"""Patterns for a random_models.Drawing, of the ops and attributes that OpenVINO is offered."""

import numpy as np

import random_ops
from random_models import Drawing
from random_ops import SHAPED, axis_of

UNARY = [
    "Abs",
    "Ceil",
    "Cos",
    "Dropout",
    "Elu<alpha=0.7>",
    "Erf",
    "Exp",
    "Floor",
    "HardSigmoid<alpha=0.3,beta=0.4>",
    "HardSwish",
    "Identity",
    "LeakyRelu<alpha=1.5>",
    "Log",
    "Neg",
    "Reciprocal",
    "Relu",
    "Sigmoid",
    "Sin",
    "Softplus",
    "Sqrt",
    "Tanh",
    "Gelu",
    'Gelu<approximate="tanh">',
]


def unary(d):
    d.op(d.random.choice(UNARY), d.pick())


def binary(d):
    kind = d.random.choice(
        ["Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Sum", "Pow", "PRelu"]
    )
    source = d.pick(rank=SHAPED)
    shape = d.random.choice([(), (1,), d.shape(source)[-1:], (d.shape(source)[1:2] or (1,))])
    d.op(kind, source, d.random.choice([d.pick(), d.weight(*shape), d.constant(2, "float32")]))


def clip(d):
    low, high = (d.constant(d.random.uniform(-1, 1), "float32") for _ in range(2))
    d.op("Clip", d.pick(), *d.random.choice([(low,), (low, high), ("", high)]))


def _window(d, rank):
    def some(*choices, times=1):
        return [d.random.choice(choices) for _ in range(rank * times)]

    pads = d.random.choice(
        [f"pads={some(0, 1, times=2)}"] * 3
        + [f'auto_pad="{mode}"' for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    )
    return some(1, 2, 3), f"strides={some(1, 2)}, {pads}", f"dilations={some(1, 1, 2)}"


def _image(d):
    """With 8 channels."""
    image = d.op("Transpose<perm=[0, 2, 1]>", d.pick(rank=[3]))
    if d.random.random() < 0.5:
        return image, 1
    return d.op("Tile", d.op("Unsqueeze", image, d.ints(3)), d.ints(1, 1, 1, 4)), 2


def convolution(d):
    image, rank = _image(d)
    kernel, steps, dilations = _window(d, rank)
    group = d.random.choice([1, 2, 8])
    bias = [d.weight(8)] * d.random.randrange(2)
    kind = d.random.choice(["Conv", "ConvTranspose"])
    d.op(
        f"{kind}<group={group}, {steps}, {dilations}>",
        image,
        d.weight(8, 8 // group, *kernel),
        *bias,
    )


def pool(d):
    image, rank = _image(d)
    kernel, steps, dilations = _window(d, rank)
    common = f"kernel_shape={kernel}, {steps}, ceil_mode={int(d.random.random() < 0.2)}"
    d.op(
        d.random.choice(
            [
                f"MaxPool<{common}, {dilations}>",
                f"AveragePool<{common}, count_include_pad={d.random.randrange(2)}>",
                "GlobalAveragePool",
                "GlobalMaxPool",
            ]
        ),
        image,
    )


def normalization(d):
    image, _ = _image(d)
    variance = d.constant(d.rng.uniform(0.5, 2, 8), "float32")
    if d.random.random() < 0.5:
        d.op("BatchNormalization<epsilon=0.01>", image, *(d.weight(8) for _ in range(3)), variance)
    else:
        d.op("InstanceNormalization<epsilon=0.01>", image, d.weight(8), d.weight(8))


def along_an_axis(d):
    source = d.pick(rank=SHAPED)
    axis = axis_of(d, source) - d.random.choice([0, len(d.shape(source))])
    exclusive, reverse = d.random.randrange(2), d.random.randrange(2)
    d.random.choice(
        [
            lambda: d.op(f"{d.random.choice(['Softmax', 'LogSoftmax'])}<axis={axis}>", source),
            lambda: d.op(
                f"CumSum<exclusive={exclusive}, reverse={reverse}>", source, d.constant(axis)
            ),
            lambda: d.op(f"LayerNormalization<axis={axis}, epsilon=0.01>", source, d.weight(8)),
            lambda: random_ops.reduce(d, "Min", source, axis, exclusive),
            lambda: d.op(f"Trilu<upper={reverse}>", source, d.constant(d.random.randint(-2, 2))),
        ]
    )()


def gemm(d):
    source, turned = d.pick(rank=[2]), d.random.randrange(2)
    shape = (40, 8) if turned else (8, 40)
    bias = d.random.choice([[], [d.weight(40)], [d.weight(1, 1)]])
    d.op(f"Gemm<transB={turned}, alpha=0.5, beta=2.0>", source, d.weight(*shape), *bias)


def pad(d):
    source = d.pick(rank=SHAPED)
    pads = [d.random.choice([0, 0, 1, 2, -1]) for _ in 2 * d.shape(source)]
    d.op("Pad", source, d.ints(*pads), d.constant(1.5, "float32"))


def _integers(d):
    """Some are past what float32 or int32 hold."""
    scale = d.constant(d.random.choice([3, 3, 3e3, 3e7, 3e12]), "float32")
    return d.op("Cast<to=7>", d.op("Mul", d.random.choice(d.inputs).name, scale))


def integer_arithmetic(d):
    first = _integers(d)
    second = d.random.choice([_integers(d), d.constant(d.random.choice([3, -7, 50_001]))])
    kind = d.random.choice(["Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "GreaterOrEqual"])
    d.random.choice(
        [
            lambda: d.op(kind, first, second),
            lambda: d.op(kind, first, second),
            lambda: d.op("Div", first, d.constant(d.random.choice([3, -3]))),
            lambda: d.op(d.random.choice(["Abs", "Neg", "Cast<to=9>", "Cast<to=6>"]), first),
            lambda: random_ops.reduce(d, d.random.choice(["Sum", "Max"]), first, -1),
            lambda: d.op("CumSum", first, d.constant(-1)),
            lambda: d.op("Where", d.op("Less", first, second), first, d.op("Neg", first)),
            lambda: d.op("Clip", first, d.constant(-2), d.constant(2**24 + 1)),
        ]
    )()


def logic(d):
    first, second = (d.op("Greater", d.pick(), d.weight()) for _ in range(2))
    both = d.op(d.random.choice(["And", "Or", "Xor"]), first, d.op("Not", second))
    d.op("Where", both, d.pick(), d.op("Cast<to=1>", d.op("Cast<to=9>", d.pick())))


def lookup(d):
    d.op("Gather", d.weight(d.random.choice([12, 40]), 8), _integers(d))


OWN = [
    *(unary, binary, clip, convolution, pool, normalization, along_an_axis, gemm, pad),
    *(integer_arithmetic, integer_arithmetic, logic, lookup),
]


def draw(seed):
    d = Drawing(seed, "float32")
    d.add_input("float32", ["batch", "seq", 8])
    d.add_input("float32", d.random.choice([["batch", "seq", 8], ["batch", 8]]))
    with np.errstate(all="ignore"):
        d.grow(3 * OWN + random_ops.ARITHMETIC + random_ops.SHAPING, d.random.randint(1, 3))
    return d
