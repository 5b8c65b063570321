"""Caffe2's nets, whose requests kerfd joins."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import children, stopped, wait_until
from models import corpus_model, make_model, op

RANKERS = ["din_attention", "dlrm", "dlrm_fused8", "ncf", "weighted_sum", "wide_and_deep"]
WORKERS = 4


def run_together(server, host, model, net, requests):
    """Each request has a net and a thread. Returns the answers, and the runs that were saved."""
    host.setenv(KERF_SERVER=server.address)
    for key in range(len(requests)):
        model.load(host, net, key)

    def saved():
        return server.metric("kerf_batch_requests_sum") - server.metric("kerf_batch_requests_count")

    before, splits = saved(), server.metric("kerf_batch_splits_total")
    with ThreadPoolExecutor(1) as thread, stopped(children(server, "runner")):
        answers = thread.submit(host.run_concurrently, dict(enumerate(requests)), model.outputs, 1)
        wait_until(lambda: server.metric('kerf_queue_length{queue="runs"}') == len(requests) - 1)
    assert server.metric("kerf_batch_splits_total") == splits
    return [answer for (answer,) in answers.result().values()], saved() - before


def check_joined(server, host, model, *flags):
    result = model.transform(*flags, server=server)
    assert [it["batch_hazard"] for it in result.report["partitions"]] == [""]
    requests = [model.draw_inputs(1 + i % 2) for i in range(WORKERS)]
    answers, saved = run_together(server, host, model, result.net, requests)
    for answer, inputs in zip(answers, requests):
        model.compare(answer, model.expected(inputs))
    assert saved > 0


@pytest.mark.parametrize("flags", [[], ["--offload-lookups"]], ids=["default", "all"])
@pytest.mark.parametrize("name", RANKERS)
def test_the_corpus_s_ranking_nets_are_joined(one_slot, remote, name, flags):
    check_joined(one_slot, remote, corpus_model(name), *flags)


def test_rows_are_followed_through_other_axes(one_slot, remote):
    ops = [
        op("Transpose", "x", "t", axes=[1, 0, 2]),
        op("FC", ["t", "w", "b"], "f", axis=2),
        op("ReduceFrontSum", "f", "y"),
        op("Transpose", "y", "z"),
    ]
    check_joined(
        one_slot,
        remote,
        make_model(ops, {"x": ["b", 3, 4]}, ["y", "z"], {"w": [2, 4], "b": [2]}, 8),
    )


@pytest.mark.parametrize(
    ("ops", "hazard"),
    [
        (
            [op("ReduceFrontMean", "x", "m"), op("Sub", ["x", "m"], "y", broadcast=1)],
            "ReduceFrontMean (op 0): it mixes rows",
        ),
        ([op("Transpose", "x", "t"), op("Softmax", "t", "y")], "Softmax (op 1): it mixes rows"),
        (
            [op("MatMul", ["x", "x"], "y", trans_b=1)],
            "MatMul (op 0): its inputs' rows do not line up",
        ),
        (
            [
                op("Shape", "x", "s"),
                op("Cast", "s", "f", to=1),
                op("Mul", ["x", "f"], "y", broadcast=1),
            ],
            "Mul (op 2): it uses the number of rows as a value",
        ),
    ],
)
def test_what_mixes_rows_is_refused_by_name(ops, hazard):
    (partition,) = make_model(ops, {"x": ["b", 2]}, ["y"]).transform().report["partitions"]
    assert (partition["batchable"], partition["batch_hazard"]) == (False, hazard)


def test_a_segments_number_is_a_position():
    lengths = {"lengths": lambda _, batch: np.ones(batch, np.int32)}
    model = make_model([op("LengthsToSegmentIds", "lengths", "y")], lengths, ["y"])
    model.spec["max_seq_size"] = 9
    (partition,) = model.transform("--offload-lookups").report["partitions"]
    assert partition["batch_hazard"].startswith("LengthsToSegmentIds")


def test_padding_needs_the_weights_for_its_trial(kerfd, tmp_path):
    ops = [op("FC", ["x", "w", "b"], "y", axis=2)]
    model = make_model(ops, {"x": ["b", 6, 4]}, ["y"], {"w": [2, 4], "b": [2]})
    model.spec["inputs"]["x"]["kinds"][1] = "seq"
    with pytest.raises(AssertionError, match="the service must hold the weights"):
        model.transform("--pad", "x=0", server=kerfd)
    files = ["--weights", model.write_init_net(tmp_path), "--out-weights", tmp_path / "rest.pb"]
    assert model.transform("--pad", "x=0", *files, server=kerfd).report["partitions"][0]["pads"]
