"""The cross-entropy of picking an item over many candidates, whose scores are dot products."""

from torch import Tensor
from torch.nn.functional import softplus

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.dispatch import find_kernel, fits_vectors
from kgzoo.ops.softmax import log_sum_exp_products


def picked_loss(log_totals: Tensor, owners: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of cross-entropies, each for picking one of `scores` over the candidates of its owner."""
    return (softplus(log_totals.index_select(0, owners) - scores) * weights).sum()


def softmax_loss(
    left: Tensor, right: Tensor, excluded: Adjacency, owners: Tensor, scores: Tensor, weights: Tensor
) -> Tensor:
    """`picked_loss` of `log_sum_exp_products`."""
    size = len(left) * len(right)
    if fits_vectors(left, right) and (kernel := find_kernel("softmax_loss", size, left, right, scores, weights)):
        zero, log_totals = kernel.log_totals(left, right, excluded, owners, scores, weights)
        return zero + picked_loss(log_totals, owners, scores, weights)
    return picked_loss(log_sum_exp_products(left, right, excluded), owners, scores, weights)
