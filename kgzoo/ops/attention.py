"""Multi-head attention over typed edges whose logit and message are each a sum of three parts, as in KBGAT.

Each part belongs to the edge's target, its source or its relation. Edge-sized tensors are in the adjacency's order.
"""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.dispatch import find_kernel
from kgzoo.ops.sparse import aggregate, edge_softmax, edge_sum


@torch.compiler.disable
def additive_attention(
    adjacency: Adjacency,
    edge_type: Tensor,
    target: Tensor,
    source: Tensor,
    relation: Tensor,
    slope: float,
    hidden: Tensor | None = None,
) -> Tensor:
    """Softmax of LeakyReLU(target[t] + source[s] + relation[r]) over the edges into each t, less the `hidden` ones.

    The three parts are [rows, heads], and the result is [edges, heads].
    """
    logits = target.index_select(0, adjacency.targets) + source.index_select(0, adjacency.sources)
    logits = leaky_relu(logits + relation.index_select(0, edge_type), slope)
    return edge_softmax(adjacency, logits if hidden is None else logits.masked_fill(hidden[:, None], -torch.inf))


@torch.compiler.disable
def aggregate_messages(
    adjacency: Adjacency, edge_type: Tensor, alpha: Tensor, target: Tensor, source: Tensor, relation: Tensor
) -> Tensor:
    """out[t] = Σ alpha[e] · (target[t] + source[s] + relation[r]) over the edges into t.

    The three parts and the result are [rows, heads, width], and alpha is [edges, heads].
    """
    if kernel := find_kernel("attention_messages", adjacency.num_edges, alpha, target, source, relation):
        return kernel.aggregate_messages(adjacency, edge_type, alpha, target, source, relation)
    by_relation = Adjacency(adjacency.ptr, edge_type, len(relation))
    heads = [
        aggregate(adjacency, weight, of_sources) + aggregate(by_relation, weight, of_relations)
        for weight, of_sources, of_relations in zip(alpha.unbind(1), source.unbind(1), relation.unbind(1), strict=True)
    ]
    return torch.addcmul(torch.stack(heads, 1), edge_sum(adjacency, alpha)[:, :, None], target)
