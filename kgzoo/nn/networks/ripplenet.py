"""RippleNet's network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from kgzoo.nn.networks.graphs import InteractionGraph, sorted_histories
from kgzoo.nn.networks.queries import Query, Scores
from kgzoo.nn.networks.tables import Table, by_id
from kgzoo.nn.transr import TransR
from kgzoo.ops.adjacency import Adjacency, distinct
from kgzoo.ops.softmax import EXCLUDED


class RippleSet(NamedTuple):
    """The triples that one hop reaches, each as [users, memories]. Rows are padded where `is_real` is false."""

    heads: Tensor
    relations: Tensor
    tails: Tensor
    is_real: Tensor


class Ripples(NamedTuple):
    graph: InteractionGraph
    sets: list[RippleSet]


class RippleNetwork(nn.Module):
    def __init__(self, graph: InteractionGraph, dim: int, hops: int, memories: int) -> None:
        super().__init__()
        self.entities = Table(graph, "entities", width=dim, std=0.3)
        self.relations = by_id(TransR(dim, graph.num_relations), "relations")  # For its matrix R of each relation.
        self.hops, self.memories = hops, memories
        self.settings = {"dim": dim, "hops": hops, "memories": memories}

    def forward(self, graph: InteractionGraph | Ripples, query: Query) -> Scores:
        ripples, entities = self.encode(graph), self.entities.weight
        users, rows = distinct(query.users, len(ripples.sets[0].heads))
        item = probe = embedding(query.items, entities).expand(len(rows), -1, -1)  # v
        user = torch.zeros_like(item)
        for ripple_set in ripples.sets:
            heads, relations, tails, is_real = (part[users] for part in ripple_set)
            keys = self.relations.project(embedding(heads.flatten(), entities), relations.flatten())  # R h
            keys, values = keys.unflatten(0, heads.shape), embedding(tails, entities) * is_real[:, :, None]
            logits = (probe @ keys.index_select(0, rows).mT).masked_fill(~is_real[rows, None], EXCLUDED)
            probe = logits.softmax(2) @ values.index_select(0, rows)  # o = Σ softmax(vᵀ R h) t, the next hop's v
            user = user + probe
        return Scores((user * item).sum(2))  # uᵀ v, with u = o¹ + … + oᴴ

    def encode(self, graph: InteractionGraph | Ripples) -> Ripples:
        """Every user's ripple sets, from their history without the graph's hidden interactions."""
        if isinstance(graph, Ripples):
            return graph
        is_seen = torch.ones(len(graph.interactions), dtype=torch.bool, device=graph.device)
        histories, order = graph.once(sorted_histories)
        users = torch.arange(graph.num_users, device=graph.device)[:, None]
        edges, _, is_real = self._sample(histories, users, torch.ones_like(users, dtype=torch.bool))
        if graph.hidden is not None:
            is_seen.index_fill_(0, graph.hidden, False)
        return self.spread(graph, histories.sources[edges], is_real & is_seen[order[edges]])

    def new_user(self, ripples: Ripples, items: Tensor) -> Ripples:
        return self.spread(ripples.graph, items[None], torch.ones_like(items[None], dtype=torch.bool))

    def spread(self, graph: InteractionGraph, seeds: Tensor, is_real: Tensor) -> Ripples:
        knowledge, sets = graph.knowledge, []
        for _ in range(self.hops):
            edges, heads, is_real = self._sample(knowledge.adjacency, seeds, is_real)
            seeds = knowledge.adjacency.sources[edges]
            sets.append(RippleSet(heads, knowledge.edge_type[edges], seeds, is_real))
        return Ripples(graph, sets)

    def _sample(self, edges: Adjacency, nodes: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each row of `nodes`: `memories` evenly spaced edges among all of theirs, those nodes, and the real ones.

        A row with fewer edges gets all of them. In training the spacing starts at random.
        """
        degrees = edges.degrees[nodes] * is_real
        ends, slots = degrees.cumsum(1), torch.arange(self.memories, device=nodes.device)
        total = ends[:, -1:]
        start = torch.rand(total.shape, device=nodes.device) if self.training else 0.5
        picks = ((slots + start) * (total / self.memories).clamp(min=1)).long().minimum(total - 1).clamp(min=0)
        owners = torch.searchsorted(ends, picks, right=True).clamp(max=nodes.size(1) - 1)
        nodes, within = nodes.gather(1, owners), picks - (ends - degrees).gather(1, owners)
        return (edges.ptr[nodes] + within).clamp(max=edges.num_edges - 1), nodes, slots < total

    def triple_loss(self, graph: InteractionGraph, count: int) -> Tensor:
        """−σ(tᵀ R h), as the mean of `count` random triples."""
        heads, relations, tails = graph.triples[torch.randint(len(graph.triples), (count,), device=graph.device)].T
        head, tail = embedding(torch.stack([heads, tails]), self.entities.weight)
        return -(self.relations.project(head, relations) * tail).sum(1).sigmoid().mean()
