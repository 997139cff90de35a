"""KBGAT's encoder: its layers, the relation update and the residual."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import Block, PreparedGraph
from kgzoo.nn.kbgat_conv import KBGATConv
from kgzoo.ops import dropout
from kgzoo.ops.unit_rows import unit_rows


class Encoding(NamedTuple):
    entities: Tensor
    relations: Tensor
    attention: list[Tensor]
    """For each layer, [edges, heads] in input order. Empty unless asked for."""


class KBGATEncoder(nn.Module):
    """A stack of `KBGATConv`. With H the L2-normalised entity embeddings and G the relation embeddings:

        G′ = G W_R                         which all layers after the first use in place of G
        H″ = normalise(H W_E + H_last)

    The last layer averages its heads, and the others concatenate theirs.

    Args:
        in_channels: Width of the entity and relation embeddings.
        out_channels: Width of every layer and of the result.
        layers: Number of layers.
        heads: Attention heads in each layer.
        dropout: Share of the attention weights, and of the features between layers, to drop in training.
        smoothing: Each layer starts close to this multiple of the mean of a node's neighbours. `None` starts at random.
        normalise: Scale the rows of H and H″ to length 1. Without it, their lengths are learnt too.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        layers: int = 2,
        heads: int = 2,
        dropout: float = 0.0,
        smoothing: float | None = None,
        normalise: bool = True,
    ) -> None:
        super().__init__()
        if min(layers, heads) < 1 or (layers > 1 and out_channels % heads):
            raise KgzooError(
                f"The encoder needs a layer, and heads that divide its width: {layers} layers of width {out_channels} "
                f"with {heads} heads will not do."
            )
        if in_channels < 1:
            raise KgzooError(f"in_channels must be the width of the encoder's embeddings, not {in_channels}.")
        self.dropout, self.smoothing, self.normalise = dropout, smoothing, normalise
        self.convs = nn.ModuleList()
        for index in range(layers):
            width, last = out_channels if index else in_channels, index == layers - 1
            each = out_channels if last else out_channels // heads
            self.convs.append(KBGATConv(width, each, width, heads, concat=not last, dropout=dropout))
        self.entity_weight = nn.Parameter(torch.empty(out_channels, in_channels))
        self.relation_weight = nn.Parameter(torch.empty(out_channels, in_channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # One map for entities and relations, so that embeddings which start as TransE's still satisfy h + g ≈ t.
        square = self.entity_weight.size(0) == self.entity_weight.size(1)
        self.relation_weight.copy_((nn.init.eye_ if square else nn.init.orthogonal_)(self.entity_weight))
        conv: Any
        for index, conv in enumerate(self.convs):
            conv.reset_parameters()
            if self.smoothing is not None:
                for block in (conv.target_weight, conv.source_weight, conv.relation_weight):
                    block *= 0.03
                same = torch.eye(len(self.entity_weight)).to(self.entity_weight) if index else self.entity_weight
                conv.source_weight += same.repeat(len(conv.source_weight) // len(same), 1) * self.smoothing

    def forward(
        self,
        entities: Tensor,
        relations: Tensor,
        graph: PreparedGraph,
        two_hop_types: Tensor | None = None,
        hidden: Tensor | None = None,
        return_attention_weights: bool = False,
        nodes: Tensor | None = None,
        neighbours: int | None = None,
    ) -> Encoding:
        """`two_hop_types` is [types, 2]. Its row k names the two relations of the edges of type len(relations) + k.

        With `nodes`, only these are encoded, and each node on the way reads at most `neighbours` random edges.
        """
        blocks: list[Block] = []
        if nodes is not None:
            for _ in self.convs:
                blocks.insert(0, graph.block(blocks[0].nodes if blocks else nodes, neighbours, repeat=False))
            entities = entities.index_select(0, blocks[0].nodes)
        entities = self.scaled(entities)
        x, updated, attention = entities, linear(relations, self.relation_weight), []
        for index, conv in enumerate(self.convs):
            table = updated if index else relations
            if two_hop_types is not None and len(two_hop_types):
                table = torch.cat([table, nn.functional.embedding(two_hop_types, table).sum(1)])
            x = dropout(x, self.dropout, self.training) if index else x
            if blocks:
                part, _, own, edges = blocks[index]
                unseen = None if hidden is None else hidden[graph.order[edges]]
                x = conv((x, x.index_select(0, own)), part, None, table, return_attention_weights, unseen)
                entities = entities.index_select(0, own)
            else:
                x = conv(x, graph, None, table, return_attention_weights, hidden)
            if return_attention_weights:
                x, (_, alpha) = x
                attention.append(alpha)
        return Encoding(self.scaled(torch.addmm(x, entities, self.entity_weight.T)), updated, attention)

    def scaled(self, entities: Tensor) -> Tensor:
        return unit_rows(entities) if self.normalise else entities
