"""Each item's nearest items, in several senses. Each is a row of at most `k` with their strengths, in falling order."""

import numpy as np
import torch
from torch import Tensor

from kgzoo.nn.ranker.attributes import Attributes
from kgzoo.nn.ranker.histories import Histories
from kgzoo.ops.adjacency import Adjacency, offsets
from kgzoo.ops.autoencoder import gram_matrix, solve, usual_penalty
from kgzoo.ops.chunks import chunk_size
from kgzoo.ops.dispatch import find_kernel
from kgzoo.ops.paths import sum_at
from kgzoo.ops.walks import Links, strongest

_BEFORE, _AFTER = 4, 10
_MOST_HOLDERS = 256
_FEWEST_USERS, _SOLVED, _ROWS_A_SOLVED = 8, (2048, 13_000), 48


def chosen_together(chosen: Histories, num_items: int, k: int) -> Adjacency:
    """item → user → item: the cosine of two items' users, among whom those with few items count more."""
    users, weights = chosen.users, chosen.ptr.diff().float().rsqrt()[chosen.users]
    norms = (sum_at(weights, chosen.items, num_items) + 0.5).rsqrt()
    rows, order = Adjacency.sort(users, chosen.items, len(chosen.ptr) - 1, num_items)
    rows = rows.weighted(weights[order] * norms[rows.targets])
    return strongest(rows, Links.of(chosen.rows(num_items)), k, scale=norms, excluded=themselves(norms))


def chosen_next(chosen: Histories, num_items: int, k: int) -> Adjacency:
    """The same for the items that a user chose just before or soon after."""
    users, steps = chosen.users, torch.arange(len(chosen.items), device=chosen.ptr.device)
    norms = (torch.bincount(chosen.items, minlength=num_items) + 5).float().rsqrt()
    starts, stops = (steps - _BEFORE).maximum(chosen.ptr[users]), (steps + _AFTER + 1).minimum(chosen.ptr[users + 1])
    windows = Links.of(chosen.rows(num_items))._replace(starts=starts, stops=stops)
    rows = Adjacency.sort(steps, chosen.items, len(steps), num_items)[0]
    return strongest(rows.weighted(norms[rows.targets]), windows, k, scale=norms, excluded=themselves(norms))


def regressed(chosen: Histories, num_items: int, k: int, half_life: float | None) -> Adjacency:
    """EASE's largest weights, of either sign, among the most chosen items. They discount what other items explain."""
    counts = torch.bincount(chosen.items, minlength=num_items)
    most = min(max(len(chosen.items) // _ROWS_A_SOLVED, _SOLVED[0]), _SOLVED[1])
    solved = counts.argsort(descending=True, stable=True)[: min(int((counts >= _FEWEST_USERS).sum()), most)]
    solved, numbers = solved.sort().values, torch.full_like(counts, -1)
    numbers[solved] = torch.arange(len(solved), device=solved.device)
    chosen = chosen.where(numbers[chosen.items] >= 0)
    weights = (-chosen.ages[:, 1] / (2 * (half_life or torch.inf))).exp2()
    gram = gram_matrix(Adjacency(chosen.ptr, numbers[chosen.items], len(solved)).weighted(weights))
    matrix = solve(gram, max(usual_penalty(gram), 30))
    best = largest(torch.abs(matrix, out=gram), k := max(0, min(k, len(solved) - 1)))[1]
    rows = Adjacency(offsets((numbers >= 0) * k), solved[best.flatten()], num_items)
    return rows.weighted(matrix.gather(1, best).flatten())


def nearest_vectors(vectors: Tensor, k: int) -> Adjacency:
    """The strength is exp(8 (cosine − 1)). An item whose vector is 0 has no neighbour, and is none."""
    has_vector = vectors.any(1)
    items = has_vector.nonzero().flatten()
    vectors, k, step = (
        vectors[items],
        max(0, min(k, len(items) - 1)),
        min(max(64, chunk_size(len(items), items.device)), len(items) + 1),
    )
    # One block is used again and again, since new ones between the results would fragment the heap.
    block, cosines, best = (
        vectors.new_empty(step, len(items)),
        vectors.new_empty(len(items), k),
        items.new_empty(len(items), k),
    )
    for start in range(0, len(items), step):
        rows = slice(start, start + step)
        products = torch.mm(vectors[rows], vectors.T, out=block[: len(vectors[rows])])
        products.diagonal(start).fill_(-2)
        cosines[rows], best[rows] = largest(products, k)
    cosines, best = cosines.flatten(), best.flatten()
    return Adjacency(offsets(has_vector * k), items[best], len(has_vector)).weighted((8 * (cosines - 1)).exp())


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`."""
    if k > 0 and (kernel := find_kernel("top_k", scores.numel(), scores)):
        nothing = np.zeros(0, np.int64)
        columns, values, _ = kernel.best_columns([scores], len(scores), (nothing, nothing), k)
        return torch.from_numpy(values), torch.from_numpy(columns)
    return scores.topk(k)


def alike(attributes: Attributes, popularity: Tensor, k: int) -> Adjacency:
    """item → attribute → item: the cosine under TF-IDF. A common attribute leads only to its most popular items."""
    own, count = attributes.of_items, len(popularity)
    squares = ((count + 1) / attributes.totals(torch.ones_like(popularity)).clamp(min=1)).log().square()[own.sources]
    norms = sum_at(squares, own.targets, count).clamp(min=1e-9).rsqrt()
    order = popularity[own.targets].argsort(descending=True, stable=True)
    holders = Adjacency.sort(own.targets[order], own.sources[order], count, own.num_sources)[0]
    # Among items that are about as alike, the popular ones are kept.
    rows, preference = own.weighted(squares * norms[own.targets]), (popularity + 1) ** 0.1
    found = strongest(rows, Links.of(holders).first(_MOST_HOLDERS), k, None, norms * preference, themselves(norms))
    assert found.weight is not None
    return found.weighted(found.weight / preference[found.sources])


def liked_by_holders(chosen: Histories, facts: Tensor, num_values: int, num_items: int, k: int) -> Adjacency:
    """A user's attribute → user → item, with a row for each attribute. The strength is a share of its users."""
    rows = Adjacency.sort(facts[:, 0], facts[:, 2], len(chosen.ptr) - 1, num_values)[0]
    active = (chosen.ptr.diff() > 0).float()[rows.sources]
    weights = 1 / (sum_at(active, rows.targets, num_values) + 5)
    return strongest(rows.weighted(weights[rows.targets]), Links.of(chosen.rows(num_items)), k)


def themselves(like: Tensor) -> Adjacency:
    """Each item's row has just that item."""
    return Adjacency.identity(len(like), like.device).weighted(torch.ones_like(like))
