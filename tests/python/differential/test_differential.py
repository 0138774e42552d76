"""The first seeds of the random graphs and programs. tools/differential runs many more."""

import pytest
from graph_trial import check_graph
from open_trial import check_open_graph
from program_trial import check_program
from under_budgets import in_process


# The last three leave the pool in pieces, at kernel granularity.
@pytest.mark.parametrize("seed", [*range(300), 21134, 27794, 34763])
def test_a_random_graph(seed, tmp_path):
    assert check_graph(seed, tmp_path, in_process)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_graph_with_open_sizes(seed, tmp_path):
    assert check_open_graph(seed, tmp_path)


def test_random_programs(tmp_path):
    # The last has an infinite score that a causal mask hides.
    judged = [check_program(seed, tmp_path, in_process) for seed in [*range(40), 7635]]
    assert sum(judged) >= 30
