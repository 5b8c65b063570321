"""Published models in the libraries that people serve them with."""

import json

import numpy as np
import pytest

import decoder
from harness import kerf, run_kerf
from library_process import call
from onnx_models import assert_same
from test_real_models import download


def test_fastembed_on_a_linked_snapshot(tmp_path):
    names = [
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "onnx/model.onnx",
    ]
    *_, config = [download("Xenova/all-MiniLM-L6-v2", name) for name in [*names, "config.json"]]
    kerf("link", config.parent, "-o", tmp_path / "linked")
    texts = ["A cat sits on the mat.", "The kitten is on a rug.", "Interest rates rose."]
    plain, linked = (call("embed", str(it), texts) for it in (config.parent, tmp_path / "linked"))
    assert (plain["maps_parts"], linked["maps_parts"]) == (False, True)
    cat, kitten, rates = vectors = np.array(linked["vectors"])
    assert_same([vectors], [np.array(plain["vectors"])])
    assert cat @ kitten > cat @ rates + 0.3


def test_piper_on_a_linked_voice(tmp_path):
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice, _ = (download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json"))
    kerf("link", voice.parent, "-o", tmp_path / "linked")
    paths = voice, tmp_path / "linked" / voice.name
    plain, linked = (call("speak", str(path), "Linked, and none the worse.") for path in paths)
    assert linked["maps_parts"]
    assert len(plain["audio"]) > 20_000
    assert_same([np.array(linked["audio"])], [np.array(plain["audio"])], tolerance=1e-3)


@pytest.fixture(scope="module")
def smollm(tmp_path_factory):
    return decoder.build(tmp_path_factory.mktemp("decoder") / "source")


def test_a_decoder_generates_the_same_tokens(smollm, tmp_path):
    result = run_kerf("link", smollm, "-o", tmp_path / "linked")
    assert (result.returncode, result.stderr) == (0, "")
    plain, linked = (decoder.generate(it, tokens=100) for it in (smollm, tmp_path / "linked"))
    assert plain["text"].startswith("Once upon a time")
    assert linked["maps_parts"]
    assert (len(linked["tokens"]), linked["tokens"]) == (100, plain["tokens"])


def test_a_decoder_is_told_not_to_be_thin(smollm):
    report = json.loads(kerf("explain", smollm / "model.onnx", "--json"))
    assert any("60 inputs" in it and "KV cache" in it for it in report["warnings"])
    linked, thin, _ = report["explanation"]["ways"]
    assert linked["name"] == "linked"
    assert thin == {
        "name": "thin",
        "reason": "its KV cache would cross the wire twice for each token",
    }
