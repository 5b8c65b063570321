"""Caffe2 nets under `kerf tune` and its recipes."""

import json
import sys

import numpy as np
import pytest

from harness import kerf, run_kerf
from models import make_model, op


class Tuned:
    def __init__(self, folder, server, *flags):
        ops = [op("FC", ["x", "w", "b"], "h"), op("Relu", "h", "h"), op("FC", ["h", "v", "b"], "y")]
        weights = {"w": [64, 64], "v": [64, 64], "b": [64]}
        self.model = make_model(ops, {"x": ["b", 64]}, ["y"], weights)
        self.path = folder / "recipe.json"
        np.savez(folder / "x.npz", **self.model.draw_inputs(20))
        self.net = self.model.write(folder)
        self.weights = ["--weights", self.model.write_init_net(folder)]
        own = ["--samples", folder / "x.npz", "-o", self.path, "--server", server.address]
        self.result = run_kerf("tune", *self.net, *self.weights, *own, *flags)

    def choose(self, precision):
        assert self.result.returncode == 0, self.result.stderr
        recipe = json.loads(self.path.read_text())
        for partition in recipe["partitions"]:
            partition.update(engine="ort", precision=precision)
        self.path.write_text(json.dumps(recipe))
        return [*self.weights, "--recipe", self.path]

    def error(self, host, net):
        self.model.load(host, net)
        inputs = self.model.draw_inputs(3)
        expected = self.model.expected(inputs)["y"]
        return (
            np.abs(host.run("model", inputs, ["y"])["y"] - expected).max() / np.abs(expected).max()
        )


def test_both_libraries_run_a_tuned_net(host, shared_kerfd, tmp_path):
    tuned = Tuned(tmp_path, shared_kerfd, "--tolerance", 0.05)
    net = tuned.model.transform(*tuned.choose("block8"), server=shared_kerfd).net
    assert "block8" in tuned.result.stdout
    assert [arg.s for arg in net.arg if arg.name == "kerf.tuned"] == [b"ort block8"]
    assert 1e-4 < tuned.error(host, net) < 0.03
    assert tuned.error(host, tuned.model.transform(server=shared_kerfd).net) < 1e-5


def test_a_tuned_net_is_verified_thin_and_linked(shared_kerfd, tmp_path):
    tuned = Tuned(tmp_path, shared_kerfd, "--tolerance", 0.05, "--backend", "ort")
    verify = ["verify", *tuned.net, "--caffe2-python", sys.executable]
    for way in ([], ["--link"]):
        assert "agree" in kerf(*verify, *tuned.choose("block8"), *way)
        assert run_kerf(*verify, *tuned.choose("block4"), *way).returncode == 1


@pytest.mark.parametrize("has_caffe2", [True, False])
def test_ops_on_the_host_need_caffe2(has_caffe2, shared_kerfd, tmp_path):
    python = ["--caffe2-python", sys.executable] * has_caffe2
    result = Tuned(tmp_path, shared_kerfd, "--block", 1, "--backend", "ort", *python).result
    assert result.returncode == (not has_caffe2), result.stderr
    assert has_caffe2 or "--caffe2-python PATH" in result.stderr


def test_it_needs_the_real_weights(tmp_path):
    net = make_model([op("Relu", "x", "y")], {"x": ["b", 4]}, ["y"]).write(tmp_path)
    result = run_kerf("tune", *net, "--samples", tmp_path, "-o", tmp_path / "recipe.json")
    assert "give its init net with --weights" in result.stderr
