"""The arithmetic of `PathConv`."""

import torch
from torch import Tensor, nn

from kgzoo.ops.dispatch import LANES, find_kernel, fits_vectors, uncompiled
from kgzoo.ops.frontier import Selection

LARGEST_LOGIT = 15.0
LEAST_FLOW = 1e-14
"""Added to each edge's flow, which would else underflow along a long path."""


@uncompiled
def row_products(x: Tensor, rows: Tensor, table: Tensor, entries: Tensor) -> Tensor:
    """out[h, i] = x[rows[i]] · table[entries[i], h], for a table of [entries, heads, width]."""
    x = x.to(table.dtype)
    if fits_vectors(x) and (kernel := find_kernel("row_products", len(rows), x)):
        return kernel.row_products(x, rows, table, entries)
    return (x.index_select(0, rows)[:, None] * table.index_select(0, entries)).sum(2).T


def sum_at(values: Tensor, index: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_add(0, index, values)


def normalise_weights(gates: Tensor, flows: Tensor, targets: Tensor, count: int) -> tuple[Tensor, ...]:
    """Each edge's gate over √(1 + Σ gates) and its flow over Σ flows, then both sums for each of `count` targets."""
    masses, arrived = sum_at(gates, targets, count), sum_at(flows, targets, count)
    return gates * (1 + masses).rsqrt().gather(0, targets), flows / arrived.gather(0, targets), masses, arrived


def weigh_halves(messages: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Scale the first half of each row by `first`, and the rest by `second`."""
    left, right = messages.tensor_split(2, dim=1)
    return torch.cat([left * first[:, None], right * second[:, None]], 1)


@uncompiled
def sum_messages(
    x: Tensor, table: Tensor, sources: Tensor, relations: Tensor, gates: Tensor, flows: Tensor, edges: Selection
) -> tuple[Tensor, Tensor, Tensor]:
    """For each node of `edges`: the sum of its messages under `normalise_weights`, Σ gates and Σ flows.

    A branch's message is x[source] ⊙ table[relation]. The four vectors have one entry a branch.
    """
    x = x.to(table.dtype)
    if x.size(1) % (2 * LANES) == 0 and (kernel := find_kernel("path_messages", len(edges.branches), x, gates, flows)):
        return kernel.sum_messages(x, table, sources, relations, gates, flows, edges)
    sources, relations, gates, flows = (part.gather(0, edges.branches) for part in (sources, relations, gates, flows))
    gates, shares, masses, arrived = normalise_weights(gates, flows, edges.targets, len(edges.nodes))
    messages = weigh_halves(x.index_select(0, sources) * table.index_select(0, relations), gates, shares)
    return messages.new_zeros(len(edges.nodes), x.size(1)).index_add(0, edges.targets, messages), masses, arrived


@uncompiled
def node_update(
    news: Tensor, own: Tensor, features: Tensor, context: Tensor, batch: Tensor, weight: Tensor, norm: nn.LayerNorm
) -> Tensor:
    """ReLU(LayerNorm(weight [news ‖ own ‖ features] + context[batch])). `features` is [at most 16, rows]."""
    inputs = news, own, context
    if fits_vectors(*inputs) and (kernel := find_kernel("node_update", len(batch), *inputs, features)):
        return kernel.node_update(news, own, features, context, batch, weight, norm)
    mixed = torch.addmm(context.index_select(0, batch), torch.cat([news, own, features.T], 1), weight.T)
    return norm(mixed.to(weight.dtype)).relu()
