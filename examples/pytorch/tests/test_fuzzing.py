"""Seeded random programs. fuzzing.py runs more of them from the command line."""

import pytest
from fuzzing import check

BATCH = 20


@pytest.mark.parametrize("first", range(0, 300, BATCH))
def test_random_programs_see_no_difference(device, first):
    outcomes = [check(seed, device, "aot_eager") for seed in range(first, first + BATCH)]
    assert not [outcome.fault for outcome in outcomes if outcome.fault]
    assert sum(outcome.has_fusion for outcome in outcomes) >= BATCH // 4


@pytest.mark.parametrize("first", range(1000, 1160, BATCH))
def test_random_converted_blocks_see_no_difference(device, first):
    outcomes = [check(seed, device, "convert") for seed in range(first, first + BATCH)]
    assert not [outcome.fault for outcome in outcomes if outcome.fault]
    assert any(outcome.has_fusion for outcome in outcomes)
