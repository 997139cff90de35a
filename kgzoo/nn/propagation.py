"""Running a stack of `KGATConv` layers only where its output is needed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kgat_conv import KGATConv
from kgzoo.nn.relational_conv import SLOPE, RelationalConv
from kgzoo.ops import Adjacency, aggregate, in_row_blocks
from kgzoo.ops.dispatch import find_kernel, fits_vectors

# Cutting out a block costs about as much as propagating over five times its edges.
_LARGEST_BLOCK = 0.2


def propagate_to(
    layers: Sequence[KGATConv], x: Tensor, graph: PreparedGraph, nodes: Tensor, neighbours: int | None = None
) -> list[Tensor]:
    """The features of `nodes` before the first layer and after each one, on a graph that has weights.

    The last layer is needed only at `nodes`, and the one before it only at their neighbours. Once that is much of the
    graph, the earlier layers run on all of it. With `neighbours`, a node reads that many random edges, whose weights
    are scaled to the same sum.
    """
    if not layers:
        return [x.index_select(0, nodes)]
    edges = graph.adjacency
    if neighbours is None and (fused := _fused(layers, x, edges, nodes)):
        return fused
    if neighbours is not None or edges.degrees[nodes].sum() < _LARGEST_BLOCK * edges.num_edges:
        block = graph.block(nodes, neighbours)
        features = propagate_to(layers[:-1], x, graph, block.nodes, neighbours)
        own = [layer_output.index_select(0, block.own) for layer_output in features]
        return [*own, layers[-1]((features[-1], own[-1]), block.graph)]
    own = [x.index_select(0, nodes)]
    for layer in layers[:-1]:
        x = layer(x, graph)
        own.append(x.index_select(0, nodes))
    if not _is_plain(layers[-1]):
        return [*own, layers[-1](x, graph).index_select(0, nodes)]
    neighbourhood = aggregate(edges, None, x).index_select(0, nodes).to(x.dtype)
    return [*own, in_row_blocks(layers[-1].combine, own[-1], neighbourhood)]


def is_plain_layer(layer: RelationalConv, kind: type) -> bool:
    """Whether a new layer of this kind would do the same with the same weights."""
    return type(layer) is kind and is_unchanged(layer, kind)


def is_unchanged(layer: RelationalConv, kind: type) -> bool:
    """Whether the layer computes just what its `kind` does, so that its result may be found without calling it."""
    methods = [name for name in ("forward", "combine", "activate") if hasattr(kind, name)]
    overridden = any(getattr(getattr(layer, name), "__func__", None) is not getattr(kind, name) for name in methods)
    return not (overridden or layer.is_customised or any(map(_has_hooks, layer.modules())))


def _is_plain(layer: KGATConv) -> bool:
    """Whether `combine` is all that the layer does to a weighted sum."""
    has_one_width = isinstance(layer.in_channels, int) and layer.in_channels > 0
    return layer.fuse and has_one_width and is_unchanged(layer, KGATConv)


def _suits_kernel(layer: KGATConv) -> bool:
    return (
        _is_plain(layer) and layer.aggregator == "bi-interaction" and layer.lin.bias is not None and layer.dropout < 1
    )


def _has_hooks(module: torch.nn.Module) -> bool:
    """torch has no public way to ask."""
    return any((module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks))


def _fused(layers: Sequence[KGATConv], x: Tensor, edges: Adjacency, nodes: Tensor) -> list[Tensor] | None:
    """`propagate_to` by the CPU's kernel, or `None` where that does not apply."""
    if edges.weight is None or edges.weight.requires_grad or not all(map(_suits_kernel, layers)):
        return None
    tensors = x, *(layer.lin.weight.T for layer in layers)
    if not fits_vectors(*tensors):
        return None
    kernel = find_kernel("bi_interaction", edges.num_edges * x.size(1), edges.weight, *tensors)
    return kernel.propagate_to(edges, x, nodes, list(map(_parameters, layers)), SLOPE) if kernel else None


def _parameters(layer: KGATConv) -> tuple[Tensor, Tensor, float]:
    maps: Any = layer.lin, layer.lin_product
    weights, biases = torch.stack([lin.weight for lin in maps]), torch.stack([lin.bias for lin in maps])
    return weights, biases, layer.dropout if layer.training else 0.0
