"""EASE's closed form: each item regressed on all others."""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from kgzoo.errors import KgzooError
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.chunks import chunk_size
from kgzoo.ops.dispatch import on_cpu
from kgzoo.ops.sparse import aggregate

_PENALTY_PER_INTERACTION = 8
_SPARSE_COST = 32
"""About how many products of a dense row cost as much as one of a sparse row."""


def gram_matrix(histories: Adjacency) -> Tensor:
    """XᵀX. X holds the weights, or ones."""
    count, device = histories.num_sources, histories.ptr.device
    weights = torch.ones(histories.num_edges, device=device) if histories.weight is None else histories.weight
    gram, step = weights.new_zeros(count, count), chunk_size(count, device)
    if on_cpu(weights) and _SPARSE_COST * histories.degrees.square().sum() < histories.num_edges * count:
        x = csr_array(
            tuple(part.numpy() for part in (weights, histories.sources, histories.ptr)), (histories.num_targets, count)
        )
        by_item = x.T.tocsr()
        for start in range(0, count, step):
            (by_item[start : start + step] @ x).toarray(out=gram[start : start + step].numpy())
        return gram
    for start in range(0, histories.num_targets * bool(count), step):
        block = histories.rows(start, start + step)
        rows, own = gram.new_zeros(block.num_targets, count), weights[histories.ptr[start] :][: block.num_edges]
        rows[block.targets, block.sources] = own
        chosen, positions = block.sources.unique(return_inverse=True)
        users_of, order = Adjacency.sort(block.targets, positions, len(rows), len(chosen))
        gram.index_add_(0, chosen, aggregate(users_of, own[order], rows))
    return gram


def usual_penalty(gram: Tensor) -> float:
    return _PENALTY_PER_INTERACTION * float(gram.diagonal().sum()) / max(1, len(gram))


def solve(gram: Tensor, penalty: float) -> Tensor:
    """B = I − P / diag(P), with P = (XᵀX + λI)⁻¹."""
    weights = gram.clone()
    weights.diagonal().add_(penalty)
    # The matrices are symmetric, and given column-major ones LAPACK works in place.
    matrix, failed = weights.T, torch.zeros((), dtype=torch.int32, device=gram.device)
    torch.linalg.cholesky_ex(matrix, out=(matrix, failed))
    if failed:
        raise KgzooError(f"EASE's matrix is singular with the penalty {penalty:g}. Raise --model.penalty.")
    torch.cholesky_inverse(matrix, out=matrix)
    return weights.div_(-weights.diagonal().clone()).fill_diagonal_(0)
