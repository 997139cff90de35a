"""The ConvKB kernels against `Queries.dense_scores`, which tests/nn/test_scorers.py holds to the equation."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import example as example_case, given, strategies as st

from kgzoo.ops.convkb import Queries, score_chosen
from kgzoo.ops.convkb_rank import Candidates, score_all
from kgzoo.ops.convkb_sample import sample_negatives
from kgzoo.ops.cpu import convkb_walk, simd_lookup
from tests.kernels import kernel_or_torch, reaching

sizes = {"count": st.integers(1, 70), "candidates": st.integers(1, 90), "width": st.integers(1, 40)}


def example(count, candidates, width, filters, whole=False):
    """With `whole` numbers, many candidates lie exactly on a breakpoint, and a third of the filters have c = 0."""
    torch.manual_seed(0)
    draw = (lambda *shape: torch.randint(-1, 2, shape).float()) if whole else torch.randn
    keep = (torch.rand(count, width) < 0.8) * 2.0
    queries = Queries(draw(count, width), draw(count, width), keep, draw(filters, 4), draw(filters, width) / 8)
    return queries, draw(candidates, width)


def definition(queries, candidates):
    return queries.dense_scores(candidates[None]).sum(2)


@given(**sizes, filters=st.integers(1, 9), each=st.integers(1, 5), whole=st.booleans())
def test_chosen_scores_and_gradients(count, candidates, width, filters, each, whole):
    queries, vectors = example(count, candidates, width, filters, whole)
    leaves = [part.requires_grad_() for part in (*queries[:2], *queries[3:], vectors)]
    chosen, direction = torch.randint(candidates, (count, each)), torch.randn(count, each)
    with reaching("convkb_chosen"):
        found, expected = score_chosen(queries, vectors, chosen), definition(queries, vectors).gather(1, chosen)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(scores, leaves, direction) for scores in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@example_case(count=1, candidates=90, width=7, filters=30, whole=False, tile=512)
@example_case(count=1, candidates=90, width=7, filters=5, whole=True, tile=3)
@given(**sizes, filters=st.integers(1, 40), whole=st.booleans(), tile=st.sampled_from([3, 512]))
def test_the_walk_scores_all_candidates(count, candidates, width, filters, whole, tile):
    queries, vectors = example(count, candidates, width, filters, whole)
    with pytest.MonkeyPatch.context() as patch, reaching("convkb_walk"):
        patch.setattr(convkb_walk, "_TILE_A_FILTER", tile)
        found = score_all(queries, Candidates(vectors))
    torch.testing.assert_close(found, definition(queries, vectors), atol=0 if whole else 1e-4, rtol=0)


def test_the_walk_keeps_true_ties():
    queries, vectors = example(40, 50, 8, 6)
    # Every filter falls with t, so all are dead for the last ten candidates.
    queries.filters[:, 2] = -queries.filters[:, 2].abs() - 0.5
    with reaching("convkb_walk"):
        scores = score_all(queries, Candidates(torch.cat([vectors, vectors, vectors[:10] + 100])))
    assert torch.equal(scores[:, :50], scores[:, 50:100])
    assert not scores[:, 100:].any()


@pytest.mark.parametrize("broken", ["first", "filters", "weight", "candidates"])
def test_a_nan_reaches_the_scores(broken):
    queries, vectors = example(40, 50, 8, 6)
    (vectors if broken == "candidates" else getattr(queries, broken))[0, 0] = torch.nan
    assert score_all(queries, Candidates(vectors))[0, 0].isnan()
    chosen, _ = sample_negatives(queries, vectors, torch.full((40,), -1), 4)
    assert 0 <= chosen.min() <= chosen.max() < 50


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch"])
class TestSampling:
    def sample(self, queries, vectors, excluded, count, dtype):
        with kernel_or_torch("convkb_sample", dtype == torch.float32):
            return sample_negatives(Queries(*(part.to(dtype) for part in queries)), vectors.to(dtype), excluded, count)

    @given(**sizes)
    def test_never_draws_the_excluded_candidate(self, dtype, count, candidates, width):
        queries, vectors = example(count, candidates, width, 3)
        excluded = definition(queries, vectors).argmax(1)
        chosen, log_weight = self.sample(queries, vectors, excluded, 7, dtype)
        assert torch.equal(chosen == excluded[:, None], log_weight == -torch.inf)
        assert log_weight.isfinite().all() == (candidates > 1)

    def test_few_draws_estimate_the_denominator_closely_and_without_bias(self, dtype):
        queries, vectors = example(1, 1000, 32, 4)
        queries.weight.mul_(2)
        exact = definition(queries, vectors)[0]
        repeated = Queries(*(part.expand(2000, -1) for part in queries[:3]), *queries[3:])
        chosen, log_weight = self.sample(repeated, vectors, torch.full((2000,), -1), 8, dtype)
        ratios = (exact[chosen] + log_weight - exact.logsumexp(0)).exp().sum(1)
        uniform = (exact[torch.randint(1000, (2000, 8))] - exact.logsumexp(0)).exp().sum(1) * 1000 / 8
        assert ratios.mean().item() == pytest.approx(1, abs=0.01)
        assert ratios.std() < uniform.std() / 5


@pytest.mark.parametrize("portable", [False, True])
def test_table_lookups_add_up_with_and_without_a_shuffle_instruction(portable, monkeypatch):
    if portable:
        monkeypatch.setattr(simd_lookup, "_has_byte_shuffle", lambda _context: False)
    random = np.random.default_rng(0)
    tables = random.integers(simd_lookup.LARGEST_ENTRY + 1, size=(2, 48, 16), dtype=np.uint8)
    tables[0] = simd_lookup.LARGEST_ENTRY
    codes, out = random.integers(16, size=(1, 48, 64), dtype=np.uint8), np.zeros((2, 64), np.uint16)
    add_up = simd_lookup.sum_lookups
    numba.njit(lambda tables, codes, out: add_up(tables, 0, codes, 0, out))(tables, codes, out)
    assert out.tolist() == [
        [sum(int(table[d, codes[0, d, n]]) for d in range(48)) for n in range(64)] for table in tables
    ]


def test_threads_change_no_bit():
    queries, vectors = example(150, 200, 40, 4)
    vectors.requires_grad_()

    def results(threads):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        chosen, _ = sample_negatives(queries, vectors, torch.arange(150), 5)
        scores = score_chosen(queries, vectors, chosen)
        everything = score_all(queries, Candidates(vectors.detach()))
        return chosen, scores, everything, *torch.autograd.grad(scores.sum(), vectors)

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(results(2), results(1), atol=0, rtol=0)
    finally:
        torch.set_num_threads(before)
