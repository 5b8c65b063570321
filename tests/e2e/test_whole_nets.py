"""Caffe2 nets by name, for callers that have no Caffe2."""

import pytest

from harness import kerf, run_kerf
from models import OWN_CORPUS, corpus_model, make_model, mlp, op
from rest_client import Rest, RestError

CONVERTIBLE = sorted({path.name for path in OWN_CORPUS.iterdir()} - {"control_flow"})


def command_for(model, folder, server):
    files = [*model.write(folder), "--weights", model.write_init_net(folder)]
    return ["transform", *files, "--model-id", "m", "--server", server.address]


def check(model, server):
    for batch in model.batches:
        inputs = model.draw_inputs(batch)
        model.compare(
            Rest(server).infer("m", inputs, outputs=model.outputs)[1], model.expected(inputs)
        )


@pytest.mark.parametrize("flags", [(), ("--block", 1)])
@pytest.mark.parametrize("name", CONVERTIBLE)
def test_a_net_that_converts_gives_caffe2s_answers(name, flags, kerfd, tmp_path):
    model = corpus_model(name)
    kerf(*command_for(model, tmp_path, kerfd), *flags)
    check(model, kerfd)


def test_an_output_keeps_the_name_of_the_input_that_it_overwrites(kerfd, tmp_path):
    model = make_model(
        [op("Relu", "x", "x"), op("Add", ["x", "x"], "x")], {"x": ["b", 4], "unread": [2]}, ["x"]
    )
    kerf(*command_for(model, tmp_path, kerfd))
    check(model, kerfd)


def test_a_thin_net_whose_weights_are_held_runs_whole_too(kerfd, tmp_path):
    model, out = mlp(), tmp_path / "thin.pb"
    kerf(
        *command_for(model, tmp_path, kerfd),
        "-o",
        out,
        "--out-weights",
        tmp_path / "rest.pb",
        "--block",
        1,
    )
    check(model, kerfd)
    assert "can run it" in kerf("explain", out, "--server", kerfd.address)
    assert "transform its source" in run_kerf("transform", out, "--model-id", "again").stderr


def test_what_is_in_the_way_is_named(kerfd, tmp_path):
    refused = run_kerf(*command_for(corpus_model("control_flow"), tmp_path, kerfd))
    assert "kerfd cannot run model 'm' whole: " in refused.stderr
    assert "If (op " in refused.stderr
    model, where = mlp(), ["--model-id", "m", "--server", kerfd.address]
    assert "--weights" in run_kerf("transform", *model.write(tmp_path), *where).stderr
    assert kerfd.graphs() == []
    model.transform("--model-id", "m", server=kerfd)
    with pytest.raises(RestError, match=r"400: .* its weights were not given"):
        Rest(kerfd).run("m", model.draw_inputs(1))
