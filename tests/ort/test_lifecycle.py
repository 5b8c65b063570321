import pytest

import lifecycle


@pytest.mark.parametrize("seed", lifecycle.SEEDS)
def test_any_sequence_of_deploys_and_faults_keeps_the_guarantees(seed, configured, tmp_path):
    lifecycle.walk([configured(**lifecycle.CONFIG)], tmp_path, seed)
