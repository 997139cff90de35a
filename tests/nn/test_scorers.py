"""Each scorer against its equation, written as plain loops."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, strategies as st

from kgzoo.errors import KgzooError
from kgzoo.nn import ComplExScorer, ConvKB, DotProductScorer, TransEScorer, TripleScorer
from kgzoo.ops import chunks
from tests.graphs import assert_same_values_and_gradients

WIDTH = 6
PARTS = ["head", "relation", "tail"]


def convkb_equation(scorer, h, g, t):
    return sum(
        scorer.weight[f, d] * torch.relu(a * h[d] + b * g[d] + c * t[d] + bias)
        for f, (a, b, c, bias) in enumerate(scorer.filters)
        for d in range(len(h))
    )


def transe_equation(_scorer, h, g, t):
    return -sum(abs(h[d] + g[d] - t[d]) for d in range(len(h)))


def complex_equation(_scorer, h, g, t):
    h, g, t = (torch.complex(*vector.chunk(2)) for vector in (h, g, t))
    return sum(h[d] * g[d] * t[d].conj() for d in range(len(h))).real


def rotate_equation(_scorer, h, g, t):
    h, g, t = (torch.complex(*vector.chunk(2)) for vector in (h, g, t))
    return -(sum(abs(h[d] * g[d] / abs(g[d]) - t[d]) ** 2 for d in range(len(h))) ** 0.5)


def weighted_equation(scorer, h, g, t):
    return sum(scorer.weight[d] * h[d] * g[d] * t[d].tanh() for d in range(len(h)))


class DistMult(DotProductScorer):
    def query(self, part, first, second):
        return first * second


class Weighted(TripleScorer):
    def __init__(self, channels, dropout=0.0):
        super().__init__(channels, dropout)
        self.weight = torch.nn.Parameter(torch.randn(channels))

    def score(self, head, relation, tail):
        return (self.weight * head * relation * tail.tanh()).sum(-1)


def rotated(head, relation):
    (a, b), (c, d) = head.chunk(2, -1), relation.chunk(2, -1)
    return torch.cat([(a * c - b * d) / c.hypot(d), (a * d + b * c) / c.hypot(d)], -1)


class Rotation(TripleScorer):
    def score(self, head, relation, tail):
        return -(rotated(head, relation) - tail).norm(dim=-1)

    def score_matrix(self, part, first, second, candidates):
        if part == "tail":
            return -torch.cdist(rotated(first, second), candidates)
        return super().score_matrix(part, first, second, candidates)


def random_convkb(width, dropout=0.0):
    scorer = ConvKB(width, num_filters=4, dropout=dropout, reflected=None)
    with torch.no_grad():
        scorer.weight.normal_(std=0.5)
        scorer.filters[:3, :3].fill_diagonal_(0)  # Each part has a filter that ignores it.
    return scorer


SCORERS = {
    "convkb": (random_convkb, convkb_equation),
    "transe": (TransEScorer, transe_equation),
    "complex": (ComplExScorer, complex_equation),
    "distmult": (DistMult, lambda _, h, g, t: sum(h[d] * g[d] * t[d] for d in range(len(h)))),
    "weighted": (Weighted, weighted_equation),
    "rotation": (Rotation, rotate_equation),
}
each_scorer = pytest.mark.parametrize("name", SCORERS)
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch"])


def example(name, dtype=torch.float32, queries=3, candidates=4, **options):
    torch.manual_seed(0)
    inputs = [torch.randn(rows, WIDTH, dtype=dtype, requires_grad=True) for rows in (queries, queries, candidates)]
    return SCORERS[name][0](WIDTH, **options).to(dtype), inputs


def by_equation(name, scorer, part, first, second, candidates):
    def score(query, candidate):
        triple = [first[query], second[query]]
        triple.insert(PARTS.index(part), candidate)
        return SCORERS[name][1](scorer, *triple)

    return torch.stack([torch.stack([score(query, row) for row in candidates]) for query in range(len(first))])


@each_scorer
@each_dtype
@pytest.mark.parametrize("part", PARTS)
def test_scores_and_gradients_follow_the_equation(name, dtype, part, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", 30)
    scorer, inputs = example(name, dtype)
    leaves, chosen = [*inputs, *scorer.parameters()], torch.tensor([[0, 0, 3], [1, 2, 0], [3, 3, 3]])
    assert_same_values_and_gradients(scorer.score_all(part, *inputs), by_equation(name, scorer, part, *inputs), leaves)
    expected = by_equation(name, scorer, part, *inputs).gather(1, chosen)
    assert_same_values_and_gradients(scorer.score_chosen(part, *inputs, chosen), expected, leaves)


@each_scorer
def test_calling_a_scorer_broadcasts(name, monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", 30)
    scorer, (heads, relations, tails) = example(name)
    expected = by_equation(name, scorer, "tail", heads, relations, tails)
    torch.testing.assert_close(scorer.score(heads[:, None], relations[:, None], tails), expected)
    assert_same_values_and_gradients(scorer(heads[:, None], relations[:, None], tails), expected, [heads, tails])
    torch.testing.assert_close(scorer(heads[0], relations[0], tails[0]), expected[0, 0])
    assert scorer(heads[:0], relations[:0], tails[:0]).shape == (0,)


@each_scorer
@each_dtype
def test_softmax_loss_estimates_the_cross_entropy_and_its_gradient(name, dtype):
    scorer, inputs = example(name, dtype, queries=8, candidates=70)
    answers = torch.arange(8) * 9
    exact = torch.nn.functional.cross_entropy(scorer.score_all("tail", *inputs), answers, reduction="none")
    sampled = scorer.softmax_loss("tail", *inputs, answers, negatives=2000, suspects=answers.clamp(max=30))
    torch.testing.assert_close(sampled, exact, atol=0.01, rtol=0)
    gradients = (torch.autograd.grad(loss.sum(), inputs) for loss in (sampled, exact))
    torch.testing.assert_close(*gradients, atol=0.03, rtol=0)


@each_scorer
def test_a_pool_stands_for_all_candidates(name):
    scorer, (first, second, candidates) = example(name, queries=50, candidates=1)
    loss = scorer.softmax_loss("tail", first, second, candidates.expand(1000, -1), torch.arange(50), pool=100)
    torch.testing.assert_close(loss, torch.full((50,), math.log(1000)), atol=0.02, rtol=0)


@each_scorer
def test_a_hard_negative_counts_once_whether_or_not_the_pool_has_it(name):
    scorer, (first, second, candidates) = example(name, queries=1, candidates=40)
    scores = scorer.score_all("tail", first, second, candidates)[0].detach()
    # All negatives but the hard one are copies of the answer, so any pool stands for them almost exactly.
    rows = torch.stack([scores.argmin()] * 399 + [scores.argmax()])
    exact = scores[rows].logsumexp(0) - scores.min()
    for pool in (20, 399):
        query = "tail", first, second, candidates[rows], torch.tensor([0])
        found = scorer.softmax_loss(*query, pool=pool, hard_negatives=torch.tensor([399]))
        assert found.item() == pytest.approx(exact.item(), abs=0.06)


@each_scorer
@each_dtype
def test_a_query_without_negatives_has_no_loss_and_no_gradient(name, dtype):
    scorer, inputs = example(name, dtype, candidates=1)
    loss = scorer.softmax_loss("tail", *inputs, torch.zeros(3, dtype=torch.long))
    assert not any(part.any() for part in (loss, *torch.autograd.grad(loss.sum(), inputs)))


@pytest.mark.parametrize("name", [name for name in SCORERS if name != "rotation"])
def test_dropout_acts_in_training_only_and_keeps_the_mean(name):
    scorer, (heads, relations, tails) = example(name, dropout=0.25)
    exact = by_equation(name, scorer, "tail", heads[:1], relations[:1], tails[:1]).item()
    scores = scorer(heads[0].expand(20000, -1), relations[0], tails[0])
    assert scores.std() > 0.1
    assert scores.mean().item() == pytest.approx(exact, abs=0.1)
    assert scorer.eval()(heads[0], relations[0], tails[0]).item() == pytest.approx(exact, abs=1e-5)


def test_backward_repeats_the_dropout_of_each_slice(monkeypatch):
    monkeypatch.setattr(chunks, "CPU_ELEMENTS", 30)
    scorer, (heads, relations, tails) = example("weighted", queries=40, candidates=40, dropout=0.5)
    scores = scorer(heads, relations, tails)
    torch.testing.assert_close((torch.autograd.grad(scores.sum(), heads)[0] * heads).sum(1), scores)


@each_scorer
def test_autocast_and_compilation_keep_the_scores(name):
    scorer, (heads, relations, tails) = example(name, candidates=3)
    expected = scorer(heads, relations, tails)
    torch.testing.assert_close(torch.compile(scorer, backend="eager")(heads, relations, tails), expected)
    with torch.autocast("cpu", torch.bfloat16):
        halved = [part.bfloat16() for part in (heads, relations, tails)]
        torch.testing.assert_close(scorer(*halved).float(), expected, atol=0.1, rtol=0)
        scorer.softmax_loss("tail", *halved, torch.arange(3)).sum().backward()
    assert heads.grad.isfinite().all()


@given(reflected=st.floats(0, 1))
def test_convkb_starts_near_its_two_distances(reflected):
    torch.manual_seed(0)
    h, g, t = torch.randn(3, 20, 256)
    scorer = ConvKB(256, reflected=reflected, tolerance=0.5)
    is_reflected = scorer.weight[2] < -0.5
    assert all(abs(half.sum() - 128 * reflected) <= 1 for half in is_reflected.chunk(2))
    expected = -(torch.where(is_reflected, h - g + t, h + g - t).abs() - 0.5).relu().sum(1)
    torch.testing.assert_close(scorer(h, g, t), expected, atol=0, rtol=0.02)


@pytest.mark.parametrize("name", ["weighted", "rotation"])
def test_a_custom_score_has_an_exact_loss_over_few_candidates(name):
    scorer, inputs = example(name, candidates=20)
    answers = torch.arange(3)
    exact = torch.nn.functional.cross_entropy(scorer.score_all("head", *inputs), answers, reduction="none")
    found = scorer.softmax_loss("head", *inputs, answers, 1, None, answers.clamp(max=1))
    assert_same_values_and_gradients(found, exact, [*inputs, *scorer.parameters()])


@pytest.mark.parametrize("name", ["weighted", "rotation"])
def test_the_pools_of_a_batch_add_up_to_the_whole_denominator(name):
    scorer, (first, second, candidates) = example(name, queries=1, candidates=300)
    scores = scorer.score_all("tail", first, second, candidates)[0]
    query = "tail", first.expand(1536, -1), second.expand(1536, -1), candidates, torch.full((1536,), 7)
    losses = scorer.softmax_loss(*query, pool=100, hard_negatives=torch.tensor([[8, 8, 7]]).expand(1536, -1))
    assert losses.std() > 0
    torch.testing.assert_close(losses.exp().mean().log(), scores.logsumexp(0) - scores[7])


class Doubled:
    def score(self, head, relation, tail):
        return 2 * super().score(head, relation, tail)


@pytest.mark.parametrize("kind", [ConvKB, TransEScorer, ComplExScorer, Rotation])
@pytest.mark.parametrize("part", PARTS)
def test_an_overridden_score_takes_effect_everywhere(kind, part):
    plain, doubled = kind(128), type("Subclass", (Doubled, kind), {})(128)
    doubled.load_state_dict(plain.state_dict())
    inputs, answers = torch.randn(3, 70, 128).unbind(), torch.arange(70)
    expected = 2 * plain.score_all(part, *inputs)
    for found, wanted in [
        (doubled(*inputs), 2 * plain(*inputs)),
        (doubled.score_all(part, *inputs), expected),
        (doubled.score_chosen(part, *inputs, answers[:, None])[:, 0], expected.diag()),
        (doubled.softmax_loss(part, *inputs, answers), expected.logsumexp(1) - expected.diag()),
    ]:
        torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-5)
    assert doubled.usual_parts() == 1


@each_scorer
def test_threads_get_the_same_scores(name):
    scorer, inputs = example(name, queries=30, candidates=200)
    score = torch.no_grad()(lambda part: scorer.score_all(part, *inputs))
    with ThreadPoolExecutor(3) as threads:
        torch.testing.assert_close(list(threads.map(score, PARTS * 3)), list(map(score, PARTS * 3)))


def test_the_scorers_load_no_pyg():
    code = "import sys; from kgzoo.nn import ComplExScorer, ConvKB; sys.exit('torch_geometric' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["convkb", "transe", "complex", "distmult"])
def test_the_mean_of_the_parts_is_the_whole(name):
    scorer, inputs = example(name, candidates=3)
    pieces = zip(scorer.parts(3), *(scorer.pieces(vectors, 3) for vectors in inputs), strict=True)
    mean = sum(part(*triple) for part, *triple in pieces) / 3
    assert_same_values_and_gradients(mean, scorer(*inputs), [*inputs, *scorer.parameters()])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, x: s(x, x, x[:, :2]), "width 6"),
        (lambda s, x: s(x, x, x[:2]), "broadcast"),
        (lambda s, x: s.score_all("tails", x, x, x), "Nearest: 'tail'"),
        (lambda s, x: s.score_all("tail", x, x[:2], x), "two .queries, channels."),
        (lambda s, x: s.score_chosen("tail", x, x, x, torch.full((3, 1), 3)), "out of range for 3"),
        (lambda s, x: s.score_chosen("tail", x, x, x, torch.full((3, 1), -1)), "negative index"),
        (lambda s, x: s.softmax_loss("tail", x, x, x, torch.zeros(3)), "must hold integers"),
        (lambda s, x: s.softmax_loss("tail", x, x, x, torch.arange(3), negatives=0), "at least 1"),
        (lambda s, x: ConvKB(6, num_filters=0), "at least 1 filter"),
        (lambda s, x: ConvKB(6, reflected=2), "from 0 to 1"),
        (lambda s, x: ComplExScorer(5), "even"),
        (lambda s, x: TransEScorer(6, dropout=1), "dropout"),
        (lambda s, x: Weighted(6).require_divisible(3), "Set members to 1"),
        (lambda s, x: Rotation(6).require_divisible(3), "Set members to 1"),
        (lambda s, x: type("Wide", (TripleScorer,), {"score": lambda _, h, g, t: h})(6)(x, x, x), "must reduce"),
    ],
)
def test_bad_input_is_named_before_any_kernel_runs(call, message):
    with pytest.raises(KgzooError, match=message):
        call(ConvKB(WIDTH), torch.ones(3, WIDTH))
