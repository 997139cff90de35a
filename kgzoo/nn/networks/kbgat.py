"""KBGAT's network."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kbgat_encoder import KBGATEncoder
from kgzoo.nn.networks.embeddings import EmbeddingNetwork
from kgzoo.nn.networks.graphs import Graph, with_inverses
from kgzoo.nn.networks.queries import TripleVectors
from kgzoo.nn.networks.tables import Table
from kgzoo.nn.networks.two_hop import two_hop_edges
from kgzoo.nn.triple_scorer import TripleScorer


class Edges(NamedTuple):
    """One edge from head to tail for each triple, then any inverses, then the two-hop edges."""

    prepared: PreparedGraph
    two_hop_types: Tensor
    two_hop_triples: Tensor
    """[two-hop edges, 2], the triples that each runs through."""

    def of(self, rows: Tensor, num_triples: int) -> Tensor:
        """A mask of the edges that stem from these triples."""
        chosen = torch.zeros(num_triples, dtype=torch.bool, device=rows.device).index_fill_(0, rows, True)
        directions = (len(self.prepared.order) - len(self.two_hop_triples)) // num_triples
        return torch.cat([chosen.repeat(directions), chosen[self.two_hop_triples].any(1)])


class KBGATNetwork(EmbeddingNetwork):
    """Attention over each entity's triples, then a scorer. `kgzoo.models.KBGAT` describes the arguments."""

    def __init__(
        self,
        entities: Table,
        relations: Table,
        scorer: TripleScorer,
        length: float | None,
        encoder: KBGATEncoder,
        two_hop: int = 0,
        hide_batch: bool = False,
        neighbours: int | None = None,
    ) -> None:
        super().__init__(entities, relations, scorer, length)
        self.encoder, self.two_hop, self.hide_batch, self.neighbours = encoder, two_hop, hide_batch, neighbours

    def forward(self, graph: Graph, query: Tensor | None = None) -> TripleVectors:
        edges = self.edges(graph)  # The triples, and two-hop edges whose relation is the sum of their two.
        hidden = edges.of(graph.hidden, len(graph.triples)) if self.hide_batch and graph.hidden is not None else None
        nodes = query if self.neighbours else None
        # Each layer is h′_i = ELU(Σ α c), with c = W₁ [h_i ‖ h_j ‖ g_k] and α the softmax of LeakyReLU(w₂ᵀ c).
        entities, relations, _ = self.encoder(  # H″ = H W_E + H′, and G′ = G W_R
            self.entity_embeddings.weight,
            self.relation_embeddings.weight,
            edges.prepared,
            edges.two_hop_types,
            hidden,
            nodes=nodes,
            neighbours=self.neighbours,
        )
        if query is not None and nodes is None:
            entities = entities.index_select(0, query)
        return self.scaled(entities, relations)  # For the scorer, which in the paper is ConvKB.

    def edges(self, graph: Graph) -> Edges:
        return graph.once(_edges, self.relation_embeddings.num_embeddings, self.two_hop)

    def attention(self, graph: Graph) -> tuple[Tensor, ...]:
        """The source, target, relation and weight of each one-hop edge. The weight is a mean over layers and heads."""
        prepared, types, two_hop_triples = self.edges(graph)
        tables = self.entity_embeddings.weight, self.relation_embeddings.weight
        weights = torch.cat(self.encoder(*tables, prepared, types, return_attention_weights=True).attention, 1).mean(1)
        columns = *prepared.edge_index, prepared.in_input_order(prepared.edge_type), weights
        return tuple(column[: len(weights) - len(two_hop_triples)] for column in columns)


def _edges(graph: Graph, relations: int, two_hop: int) -> Edges:
    triples = with_inverses(graph.triples, graph.num_relations) if relations > graph.num_relations else graph.triples
    paths = two_hop_edges(triples.cpu().numpy(), graph.num_entities, relations, two_hop)
    longer, types, steps = (torch.as_tensor(part, device=triples.device) for part in paths)
    triples = torch.cat([triples, longer])
    return Edges(PreparedGraph(triples[:, ::2].T, triples[:, 1], graph.num_entities), types, steps % len(graph.triples))
