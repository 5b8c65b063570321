"""The differential test, on many more seeds than `make test` has time for."""

import os

import pytest

from differential import check_random_link, check_random_model
from random_models import FAMILIES

SEEDS = int(os.environ.get("KERF_ZOO_SEEDS", 1000))
AT_ONCE = 50


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_models(family, first, kerfd, tmp_path):
    seeds = range(first, min(first + AT_ONCE, SEEDS))
    assert sum(check_random_model(family, seed, tmp_path, kerfd)[1] for seed in seeds) > 0


@pytest.mark.parametrize("first", range(0, SEEDS, AT_ONCE))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_models_linked(family, first, tmp_path):
    seeds = range(first, min(first + AT_ONCE, SEEDS))
    assert sum(check_random_link(family, seed, tmp_path) for seed in seeds) > 0
