import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.nn.sampling import NegativeSampler


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), max_size=40))
def test_negatives_are_uniform_over_exactly_the_free_candidates(taken):
    sampler = NegativeSampler(*torch.tensor(taken, dtype=torch.long).view(-1, 2).T, 4, 5)
    for key in range(4):
        free = [candidate for candidate in range(5) if (key, candidate) not in taken]
        drawn, possible = sampler(torch.full((3000,), key), torch.Generator().manual_seed(0))
        assert possible.unique().tolist() == [bool(free)]
        assert 0 <= drawn.min() <= drawn.max() < 5
        if free:
            assert drawn.unique().tolist() == free
            assert (drawn.bincount()[free] / 3000).tolist() == pytest.approx([1 / len(free)] * len(free), abs=0.04)
