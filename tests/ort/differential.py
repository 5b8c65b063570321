"""Holds thin, whole and linked models to plain ONNX Runtime: values, shapes and interface."""

import copy

import onnx

from forked import in_fork
from harness import run_kerf
from onnx_models import assert_same, plain_session, save, transform
from random_models import BOUNDS, FAMILIES
from rest_client import Rest


def interface(session):
    parts = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(value.name, value.type, value.shape) for value in part] for part in parts]


def assert_invents_no_size(thin, plain, *less_declared):
    """Where a declaration is false, plain ONNX Runtime forgets what it has inferred, until its
    optimizer happens to change the graph. So the thin model may know more than it does, or less,
    but only what ONNX Runtime infers with fewer declarations. Each argument is an interface."""
    assert thin[::2] == plain[::2]
    for outputs in zip(*(each[1] for each in (thin, plain, *less_declared)), strict=True):
        (name, kind, shape), *others = outputs
        assert (name, kind) == others[0][:2]
        of_its_rank = [other for _, _, other in others if len(other) == len(shape)]
        assert shape == [] or of_its_rank, outputs
        for axis, size in enumerate(shape):
            assert not isinstance(size, int) or size in [other[axis] for other in of_its_rank], (
                outputs
            )


def without_output_shapes(model):
    bare = copy.deepcopy(model)
    for output in bare.graph.output:
        output.type.tensor_type.ClearField("shape")
    return bare


def answers(plain, others, feeds, tolerance):
    """Plain ONNX Runtime's, unless false declarations or its optimizer have changed them."""
    expected = plain.run(None, feeds)
    for other in others:
        assert_same(expected, other.run(None, feeds), tolerance)
    return expected


def draw(family, seed):
    """A model that plain ONNX Runtime opens, or None, and what it is to answer."""
    drawing = FAMILIES[family](seed)
    undeclared = drawing.undeclared()
    model = drawing.declare(undeclared)
    if in_fork(lambda: interface(plain_session(model))) is None:
        model = undeclared
    if in_fork(lambda: interface(plain_session(model))) is None:
        return None
    plain, others = plain_session(model), [plain_session(undeclared)]
    if family == "general":
        others.append(plain_session(undeclared, optimize=False))
    tolerance = 1e-3 if family == "float16" else 1e-4
    cases = [
        (feeds, in_fork(lambda feeds=feeds: answers(plain, others, feeds, tolerance)))
        for feeds in drawing.feeds()
    ]
    cases = [(feeds, expected) for feeds, expected in cases if expected is not None]
    return drawing, model, plain, others, tolerance, cases


def check_random_link(family, seed, folder):
    """Returns how many runs it compared."""
    if (drawn := draw(family, seed)) is None:
        return 0
    _, model, plain, _, tolerance, cases = drawn
    source, out = save(model, folder / "model.onnx"), folder / "linked.onnx"
    for flags in [(), ("--portable",)]:
        try:
            result = run_kerf("link", source, "-o", out, *flags)
            assert result.returncode == 0, result.stderr
            session = plain_session(out)
            assert interface(session) == interface(plain), (interface(session), interface(plain))
            for feeds, expected in cases:
                assert_same(session.run(None, feeds), expected, tolerance)
        except Exception as error:
            raise AssertionError(f"{family} {seed} {flags}: {error}") from error
    return 2 * len(cases)


def check_random_model(family, seed, folder, server):
    """Returns how many runs it compared, and how many of those were of a model that was cut."""
    if (drawn := draw(family, seed)) is None:
        return 0, 0
    drawing, model, plain, others, tolerance, cases = drawn
    bare = in_fork(lambda: interface(plain_session(without_output_shapes(model))))
    less_declared = [interface(others[0]), *([bare] if bare else [])]

    source = save(model, folder / "model.onnx")
    runs = cut_runs = 0
    for blocked in [None, *range(len(model.graph.node))]:
        shapes = None
        try:
            flags = () if blocked is None else ("--block", blocked)
            thin = transform(source, folder, server, *BOUNDS, *flags, "--model-id", "random")
            session = thin.session()
            if drawing.is_honest:
                assert interface(session) == interface(plain), (
                    interface(session)[1],
                    interface(plain)[1],
                )
            else:
                assert_invents_no_size(interface(session), interface(plain), *less_declared)
            assert blocked is not None or thin.ops == ["Onnxifi"], thin.reasons
            for feeds, expected in cases:
                shapes = {name: array.shape for name, array in feeds.items()}
                assert_same(session.run(None, feeds), expected, tolerance)
                assert_same(Rest(server).run("random", feeds), expected, tolerance)
        except Exception as error:
            del model.graph.initializer[:]
            text = onnx.printer.to_text(model)
            raise AssertionError(
                f"{family} {seed}, op {blocked} blocked, {shapes}: {error}\n{text}"
            ) from error
        runs += len(cases)
        cut_runs += len(cases) * (blocked is not None and "Onnxifi" in thin.ops)
    return runs, cut_runs
