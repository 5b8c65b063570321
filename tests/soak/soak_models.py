"""The soak's models. Each answer shows which weights gave it, so that it can be checked."""

import functools

import numpy as np

from onnx_models import floats, parse

THIN_MODELS, REVISED_MODELS = 200, 3
TEXT = """g (float[batch, 40] x) => (float[batch, 30] y, float[batch, 40] seed) {
    h = MatMul(x, w)  a = Relu(h)  y = MatMul(a, v)
    nothing = Sub(x, x)  seed = Add(nothing, tag) }"""


class WrongAnswerError(Exception):
    pass


@functools.lru_cache(1000)
def weights_of(seed):
    """The thin models have the first seeds, and revisions all others."""
    return {"w": floats(40, 50, seed=2 * seed), "v": floats(50, 30, seed=2 * seed + 1)}


def model_of(seed):
    return parse(TEXT, weights={**weights_of(seed), "tag": np.full(1, seed, "float32")})


def draw_rows(draw):
    return floats(draw.randrange(1, 9), 40, seed=draw.randrange(2**32))


def check(x, outputs, seed=None):
    """Returns the seed of the model that has answered, which must be `seed` if that is given."""
    y, seeds = outputs
    found = int(seeds.flat[0])
    w, v = weights_of(found).values()
    if seed not in (None, found):
        raise WrongAnswerError(f"model {found} answered in place of {seed}")
    if y.shape != (len(x), 30) or not np.allclose(y, np.maximum(x @ w, 0) @ v, rtol=0, atol=1e-3):
        raise WrongAnswerError(f"model {found} gave a wrong answer")
    return found
