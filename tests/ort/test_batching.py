"""What callers see when their requests are joined."""

import json

import grpc
import numpy as np
import onnx
import pytest

from crowd import QUEUED, Crowd, outputs_of
from faults import FAULTY, one_op
from harness import Kerfd, kerf, run_kerf, wait_until
from joined import Joined
from onnx_models import assert_same, floats, mlp, parse, save

ROWS = 9


def rows(*batches):
    return [{"x": floats(batch, 40, seed=i)} for i, batch in enumerate(batches)]


def embedding(pooled="ReduceSum<keepdims=0>(masked, one)"):
    """Its outputs have a row for each token, and one for each request."""
    text = f"""g (int64[batch, seq] ids, int64[batch, seq] mask)
        => (float[batch, seq, 3] each, float[batch, 3] all) {{
        each = Gather(table, ids)  f = Cast<to=1>(mask)  u = Unsqueeze(f, two)
        masked = Mul(each, u)  all = {pooled} }}"""
    return parse(text, weights={"table": (ROWS, 3), "one": np.array([1]), "two": np.array([2])})


def sentence(batch, length, seed=0):
    ids = np.random.default_rng([seed, batch, length]).integers(ROWS, size=(batch, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def test_requests_are_joined_up_to_the_bound(one_slot, tmp_path):
    joined = Joined(mlp(), tmp_path, one_slot, "--max-batch", 6)
    joined.check(rows(1, 2, 3))
    joined.check(rows(4, 4, 2, 6, 1), runs=3)


def test_a_lone_request_does_not_wait_and_the_metrics_count_joins(configured, tmp_path):
    server = configured(limits={"runs": 1})
    joined = Joined(mlp(), tmp_path, server)
    joined.thin.check(*rows(1, 2))
    assert server.metric('kerf_queue_duration_seconds_sum{queue="runs"}') == 0
    assert server.metric('kerf_batch_requests_bucket{le="1"}') == 2
    joined.check(rows(1, 1, 1))
    assert (
        server.metric("kerf_batch_requests_sum")
        == server.metric('kerf_queue_duration_seconds_count{queue="runs"}')
        == 7
    )
    assert server.metric('kerf_batch_requests_bucket{le="2"}') == 4


def test_the_configuration_turns_it_off(configured, tmp_path):
    server = configured(limits={"runs": 1}, batching=False)
    Joined(mlp(), tmp_path, server).check(rows(1, 1, 1), runs=3)


def test_empty_requests_and_other_lengths_run_apart(one_slot, tmp_path):
    sizes = [(1, 4), (0, 4), (2, 5), (2, 4), (1, 0), (1, 5)]
    Joined(embedding(), tmp_path, one_slot).check([sentence(*it) for it in sizes], runs=4)


def test_equal_graphs_of_two_models_are_joined(one_slot, tmp_path):
    first, second = (Joined(mlp(5), tmp_path / id, one_slot, "--model-id", id) for id in "ab")
    requests = rows(1, 2)
    with first.gathering(requests[0]):
        futures = [first.add(feeds, it.name) for feeds, it in zip(requests, (first, second))]
    assert [future.result().model_name for future in futures] == ["a:0", "b:0"]
    assert first.runs == 1


def test_tenants_are_never_joined(tmp_path, monkeypatch):
    tokens = [{"token": name * 32, "tenant": name, "rights": "admin"} for name in "ab"]
    (tmp_path / "tokens.json").write_text(json.dumps({"tokens": tokens}))
    (tmp_path / "config.json").write_text('{"limits": {"runs": 1}}')
    with Kerfd(
        tmp_path / "kerfd",
        "--tokens",
        tmp_path / "tokens.json",
        "--config",
        tmp_path / "config.json",
    ) as server:
        crowds = []
        for tenant in "ab":
            monkeypatch.setenv("KERF_TOKEN", tenant * 32)
            crowds.append(Crowd(server, Joined(mlp(), tmp_path / tenant, server).name, tenant * 32))
        (feeds,) = rows(1)
        with crowds[0].gathering(feeds):
            others = [crowds[1].rpc.start_run(crowds[1].name, feeds) for _ in range(3)]
            wait_until(lambda: server.metric(QUEUED) == 2)
            for _ in range(2):
                crowds[0].add(feeds)
        assert all(future.result() for future in others)
        # Each tenant's first run, and then its two that waited.
        assert (
            server.metric('kerf_batch_requests_bucket{le="2"}')
            == server.metric("kerf_batch_requests_count")
            == 5
        )


def test_each_caller_gets_the_outputs_that_it_asked_for(one_slot, tmp_path):
    joined = Joined(embedding(), tmp_path, one_slot)
    asked = [["all"], ["all", "each"], ["each"]]
    requests = [sentence(1 + i, 4) for i in range(3)]
    with joined.gathering(requests[0]):
        futures = [
            joined.add(feeds, outputs=[{"name": it} for it in names])
            for feeds, names in zip(requests, asked)
        ]
    for future, feeds, names in zip(futures, requests, asked):
        assert_same(outputs_of(future), joined.plain.run(names, feeds))
    assert joined.runs == 1


def test_one_bad_index_fails_one_caller(one_slot, tmp_path):
    joined = Joined(embedding(), tmp_path, one_slot)
    requests = [sentence(1, 4, seed) for seed in range(3)]
    requests[1]["ids"][0, 2] = ROWS
    with joined.gathering(requests[0]):
        futures = [joined.add(feeds) for feeds in requests]
    assert futures[1].code() == grpc.StatusCode.INVALID_ARGUMENT
    assert f"idx={ROWS}" in futures[1].details()
    for i in (0, 2):
        assert_same(outputs_of(futures[i]), joined.plain.run(None, requests[i]))
    assert (joined.runs, joined.splits) == (4, 1)


def test_a_request_that_crashes_its_runner_fails_alone(configured, tmp_path):
    server = configured(backends=[FAULTY], limits={"runs": 1})
    joined = Joined(one_op("Asin"), tmp_path, server)
    harmless, fatal = ({"x": np.full((1, 40), value, "float32")} for value in (0.5, -0.5))
    with joined.gathering(harmless):
        futures = [joined.add(feeds) for feeds in (fatal, harmless, harmless)]
    assert "this request crashes" in futures[0].details()
    for future in futures[1:]:
        assert_same(outputs_of(future), joined.plain.run(None, harmless))


def test_a_caller_that_leaves_a_joined_run_does_not_end_it(configured, tmp_path, monkeypatch):
    hold = tmp_path / "hold"
    monkeypatch.setenv("KERF_FAULT_HOLD", str(hold))
    server = configured(backends=[FAULTY], limits={"runs": 1})
    joined = Joined(one_op("Acos"), tmp_path, server)
    quick, held = ({"x": np.full((1, 40), value, "float32")} for value in (0.5, -0.5))
    hold.touch()
    with joined.gathering(quick, wait=False):
        cancelled, late, patient = (joined.add(held, timeout=it) for it in (60, 1.5, 60))
    wait_until(lambda: server.metric(QUEUED) == 0)
    cancelled.cancel()
    assert late.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert not patient.done()
    hold.unlink()
    assert_same(outputs_of(patient), joined.plain.run(None, held))
    assert server.metric("kerf_batch_splits_total") == 0
    assert (
        server.metric("kerf_batch_requests_sum") - server.metric("kerf_batch_requests_count") == 2
    )


def test_a_fixed_shape_backend_pads_the_joined_run(configured, tmp_path):
    server = configured(backends=[{"name": "fixed", "fixed_shapes": True}], limits={"runs": 1})
    Joined(mlp(), tmp_path, server, "--max-batch", 8).check(rows(1, 3, 2))


def test_padded_requests_are_grouped_by_length_and_cut_back(one_slot, tmp_path):
    joined = Joined(embedding(), tmp_path, one_slot, "--pad", "ids=3, mask=0")
    assert joined.partition["pads"]
    sizes = [(1, 40), (2, 3), (3, 38), (1, 3), (2, 41), (1, 200)]
    joined.check([sentence(*it) for it in sizes], runs=3)


@pytest.mark.parametrize(
    ("model", "pad", "words"),
    [
        (
            embedding("ReduceMean<keepdims=0>(masked, one)"),
            "ids=0,mask=0",
            "output 'all' differs by",
        ),
        (embedding(), "ids=0,mask=1", "--pad changes the answers"),
        (embedding(), f"ids={ROWS},mask=0", "--pad makes a run fail"),
        (embedding(), "ids=0", "needs a value for 'mask' too"),
        (embedding(), "ids=0,masks=0", "no such input; did you mean 'mask'"),
        (embedding(), "ids=0.5,mask=0", "the value 0.5, which is no int64"),
        (embedding(), "ids=0,ids=1", "names 'ids' twice"),
        (embedding(), "ids", "is not NAME=VALUE"),
        (mlp(), "x=0", "needs a batch and another dimension that varies"),
        (
            parse("g (float[n, t] x) => (float[n, t] y) { y = Softmax<axis=0>(x) }"),
            "x=0",
            "cannot be joined: Softmax",
        ),
    ],
    ids=lambda it: "" if isinstance(it, onnx.ModelProto) else it,
)
def test_padding_that_is_not_harmless_is_refused(shared_kerfd, tmp_path, model, pad, words):
    source, out = save(model, tmp_path / "model.onnx"), tmp_path / "thin.onnx"
    result = run_kerf(
        "transform", source, "-o", out, "--pad", pad, "--server", shared_kerfd.address
    )
    assert words in result.stderr
    assert (result.returncode != 0, out.exists()) == (True, False)


def test_refused_padding_leaves_the_model_as_it_was(one_slot, tmp_path):
    joined = Joined(
        embedding("ReduceMean<keepdims=0>(masked, one)"), tmp_path, one_slot, "--model-id", "mean"
    )
    flags = ["-o", tmp_path / "other.onnx", "--pad", "ids=0,mask=0", "--model-id", "mean"]
    for where in (["--server", one_slot.address], []):
        assert (
            "--pad changes the answers"
            in run_kerf("transform", joined.thin.source, *flags, *where).stderr
        )
    joined.check([sentence(1, 40), sentence(1, 39)], runs=2)


def test_explain_says_whether_requests_are_joined(tmp_path):
    assert "  batching yes\n" in kerf("explain", save(mlp(), tmp_path / "mlp.onnx"))
    model = parse("g (float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis=0>(x) }")
    assert "  batching no: Softmax (op 0): it mixes rows\n" in kerf(
        "explain", save(model, tmp_path / "m.onnx")
    )
