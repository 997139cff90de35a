import math

import torch
from hypothesis import given, strategies as st
from torch.testing import assert_close

from kgzoo.ops import Adjacency
from kgzoo.training.candidate_blocks import CandidateBlocks


@given(st.integers(1, 1200), st.integers(1, 30), st.integers(1, 40))
def test_each_user_sums_over_their_block_less_their_own_items(num_users, num_candidates, per_user):
    torch.manual_seed(0)
    scores, chosen = torch.randn(num_users, num_candidates), torch.rand(num_users, num_candidates) < 0.2
    users, candidates = chosen.nonzero().T
    blocks = CandidateBlocks(Adjacency.sort(candidates, users, num_candidates, num_users)[0], per_user)
    count, size = math.ceil(num_candidates / per_user), blocks.candidates.size(1)
    assert num_candidates - count < count * size <= count * per_user
    assert len(blocks.candidates.unique()) == min(count, num_users) * size

    cells = blocks.users[:, None], blocks.candidates
    expected = (scores.exp() * ~chosen)[cells].sum(1) * num_candidates / size
    totals = blocks.log_totals(scores[cells])
    assert_close(totals[blocks.users].exp(), expected)
    assert math.isfinite(totals.sum())
