"""ONNX's own backend tests: what plain ONNX Runtime passes must pass through kerf."""

import collections
import ctypes
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, numpy_helper

from onnx_models import Observer, is_valid, plain_session, shapes, transform
from rest_client import Rest

DATA = Path(onnx.__file__).parent / "backend/test/data"
SETS = ["node", "simple", "pytorch-converted", "pytorch-operator"]
ORDINARY = {
    TensorProto.DataType.Value(name)
    for name in ["BOOL", "FLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}
NOT_IN_NUMPY = set(TensorProto.DataType.values()) - ORDINARY - {TensorProto.STRING}


def read_value(path, declared):
    kind = declared.type.WhichOneof("value")
    if kind == "sequence_type":
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    if kind == "optional_type":
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    return numpy_helper.to_array(TensorProto.FromString(path.read_bytes()))


def packed(array):
    return numpy_helper.from_array(array).raw_data


class Case:
    def __init__(self, folder):
        self.name, self.path = folder.name, folder / "model.onnx"
        self.model = onnx.load(self.path)
        graph = self.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in constants]
        self.types = [v.type.tensor_type.elem_type for v in [*self.inputs, *graph.output]]
        self.raw = bool(NOT_IN_NUMPY & (set(self.types) - {TensorProto.UNDEFINED}))
        self.data = [
            (
                {v.name: read_value(run / f"input_{i}.pb", v) for i, v in enumerate(self.inputs)},
                [read_value(run / f"output_{i}.pb", v) for i, v in enumerate(graph.output)],
            )
            for run in sorted(folder.glob("test_data_set_*"))
        ]

    def as_ort_values(self, feeds):
        values = {}
        for (name, array), dtype in zip(feeds.items(), self.types):
            values[name] = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, dtype)
            ctypes.memmove(values[name].data_ptr(), packed(array), len(packed(array)))
        return values

    def run(self, session, feeds):
        if not self.raw:
            return session.run(None, feeds)
        arrays = []
        for value in session.run_with_ort_values(None, self.as_ort_values(feeds)):
            raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
            tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
            arrays.append(numpy_helper.to_array(tensor))
        return arrays

    def check(self, session):
        for feeds, expected in self.data:
            assert_conforms(self.run(session, feeds), expected)

    def check_by_name(self, server, report):
        """Returns why it does not run whole, if the protocol has its types and it does not."""
        if not set(self.types) <= ORDINARY | {TensorProto.STRING}:
            return ""
        if report["whole_obstacle"]:
            return report["whole_obstacle"]
        for feeds, expected in self.data:
            assert_conforms(Rest(server).run(report["model_id"], feeds), expected)
        return ""

    def check_bounds(self, bounds):
        tensors = ORDINARY | (NOT_IN_NUMPY - {TensorProto.UNDEFINED})
        if set(self.types[: len(self.inputs)]) <= tensors:
            observer = Observer(self.model)
            for feeds, _ in self.data:
                observer.check(bounds, self.as_ort_values(feeds))


def assert_conforms(actual, expected):
    """The suite's own comparison and tolerances."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected):
            assert_conforms(got, wanted)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype == object:
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), 1e-3, 1e-7)


@dataclass
class Outcome:
    name: str
    plain_passes: bool = False
    ordinary: bool = False
    error: str = ""
    on_host: str = ""
    whole_obstacle: str = ""


def judge(folder, scratch, server):
    outcome = Outcome(folder.name)
    try:
        case = Case(folder)
        case.check(plain_session(case.path))
    except Exception:
        return outcome
    outcome.plain_passes, outcome.ordinary = True, set(case.types) <= ORDINARY
    try:
        thin = transform(case.path, scratch / folder.parent.name / case.name, server)
        case.check(thin.session())
        outcome.whole_obstacle = case.check_by_name(server, thin.report)
        case.check_bounds(shapes(case.path, server))
        assert is_valid(thin.path) or not is_valid(case.path), "the thin model is not valid"
    except Exception as error:
        outcome.error = f"{type(error).__name__}: {error}"
        return outcome
    hosted = [(kind, why) for kind, why in thin.reasons.items() if kind != "Constant"]
    if set(thin.ops) != {"Onnxifi"}:
        outcome.on_host = ": ".join((hosted or list(thin.reasons.items()) or [("no ops",)])[0])
    return outcome


def assert_only_the_listed_exceptions(outcomes):
    listed = json.loads(Path(__file__).with_name("conformance_exceptions.json").read_text())
    # Some of these pass on another CPU or with more locales, and must then pass through kerf too.
    may_fail = set(listed["may_fail_in_plain_onnx_runtime"])
    certain = [outcome for outcome in outcomes if outcome.name not in may_fail]
    assert (len(outcomes), len(certain)) == (1818, 1654)
    assert [outcome.name for outcome in certain if not outcome.plain_passes] == []
    assert {o.name: o.on_host.partition(":")[0] for o in certain if o.on_host} == {
        name: kind for kind, names in listed["kept_on_the_host_by"].items() for name in names
    }


def test_the_conformance_suite(kerfd, tmp_path, capsys):
    folders = [folder for name in SETS for folder in sorted((DATA / name).iterdir())]
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda folder: judge(folder, tmp_path, kerfd), folders))
    passing = [outcome for outcome in outcomes if outcome.plain_passes]
    ordinary = [outcome for outcome in passing if outcome.ordinary]
    failures = {outcome.name: outcome.error for outcome in passing if outcome.error}
    offloaded = [outcome for outcome in ordinary if not outcome.on_host and not outcome.error]
    rest = collections.defaultdict(list)
    for outcome in ordinary:
        if outcome.on_host:
            rest[outcome.on_host].append(outcome.name)
    with capsys.disabled():
        print(f"\n{len(outcomes)} cases; plain ONNX Runtime passes {len(passing)}, ", end="")
        print(f"and {len(passing) - len(failures)} of those pass through kerf.")
        print(f"{len(offloaded)} of the {len(ordinary)} on ordinary tensors are fully offloaded.")
        for reason, names in rest.items():
            print(f"  {reason}: {', '.join(names)}")
    assert not failures, "\n".join(f"{name}: {error}" for name, error in failures.items())
    assert_only_the_listed_exceptions(outcomes)
    obstacles = {outcome.name: outcome.whole_obstacle for outcome in passing}
    assert {
        name: why for name, why in obstacles.items() if why and "random numbers" not in why
    } == {}
