"""Random models, whole and cut at each op, against plain ONNX Runtime. `make zoo` draws more."""

import pytest

from differential import check_random_model


@pytest.mark.parametrize(("family", "count"), [("general", 24), ("float16", 10), ("quantized", 8)])
def test_random_models_give_plain_onnx_runtimes_answers(family, count, kerfd, tmp_path):
    compared = [check_random_model(family, seed, tmp_path, kerfd) for seed in range(count)]
    # Few draws may be such that plain ONNX Runtime fails, or that a cut leaves nothing offloaded.
    assert sum(runs > 0 for runs, _ in compared) > 0.8 * count
    assert sum(cut_runs > 0 for _, cut_runs in compared) > 0.4 * count
