"""What an entity's own edges say about it, before any path has reached it."""

import torch
from torch import Tensor, nn

from kgzoo.nn.networks.graphs import Graph
from kgzoo.nn.networks.tables import BOTH_DIRECTIONS as KINDS, Table
from kgzoo.ops import Adjacency, aggregate
from kgzoo.ops.adjacency import distinct, offsets
from kgzoo.ops.paths import row_products


class Profiles(nn.Module):
    """Σ (a_r + b_r log n_r) / √k over an entity's k relations, where n_r counts its edges under r."""

    def __init__(self, graph: Graph, width: int) -> None:
        super().__init__()
        self.present, self.frequent = Table(graph, *KINDS, width=width), Table(graph, *KINDS, width=width)

    def forward(self, graph: Graph, nodes: Tensor | None = None) -> Tensor:
        """By default, of all nodes."""
        terms = graph.once(_terms)
        if nodes is not None:
            ptr, chosen = terms.edges_into(nodes)
            terms = Adjacency(ptr, terms.sources[chosen], terms.num_sources).weighted(terms.weight[chosen])  # type: ignore[index]
        return aggregate(terms, None, torch.cat([self.present.weight, self.frequent.weight]))

    def without_edge(self, graph: Graph, profiles: Tensor, nodes: Tensor, relations: Tensor) -> Tensor:
        """What the `profiles` of these nodes become if each loses one edge under its relation."""
        counts, kinds = graph.branches.counts(nodes, relations)[:, None], graph.branches.of_nodes.degrees[nodes, None]
        is_last, shrinkage = counts == 1, (counts / (counts - 1).clamp(min=1)).log()
        lost = is_last * self.present.weight[relations] + shrinkage * self.frequent.weight[relations]
        left = kinds - is_last.long()
        return (profiles * kinds.sqrt() - lost) * (left > 0) / left.clamp(min=1).sqrt()


class Prior(nn.Module):
    """How well an entity suits a relation as its answer: by its profile, its degree, and how often it is one."""

    def __init__(self, graph: Graph, width: int) -> None:
        super().__init__()
        self.wanted, self.slopes = Table(graph, *KINDS, width=width, std=0.0), Table(graph, *KINDS, width=3, std=0.0)

    def of_pairs(
        self, graph: Graph, profiles: Profiles, relations: Tensor, batch: Tensor, nodes: Tensor, described: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The prior of each node for the query in `batch`, then the profiles and counts of the first `described`."""
        if 4 * len(nodes) >= graph.num_entities:  # The whole graph's terms are sorted already.
            table, rows = profiles(graph), nodes
        else:
            present, rows = distinct(nodes, graph.num_entities)
            table = profiles(graph, present)
        counts = graph.branches.counts(nodes, _inverse(graph, relations).gather(0, batch)).to(table.dtype)
        affinity = row_products(self.wanted.weight.index_select(0, relations), batch, table[:, None], rows)[0]
        slopes = self.slopes.weight.index_select(0, relations).T.gather(1, batch.expand(3, -1))
        prior = _prior(affinity, slopes, counts, graph.branches.log_degrees.gather(0, nodes))
        return prior, table.index_select(0, rows[:described]), counts[:described]

    def of_all(self, graph: Graph, table: Tensor, relations: Tensor) -> Tensor:
        """[relations, nodes], given the profiles of all nodes."""
        counts, slopes = (
            graph.branches.all_counts(_inverse(graph, relations)),
            self.slopes.weight[relations].T[..., None],
        )
        return _prior(self.wanted.weight[relations] @ table.T, slopes, counts, graph.branches.log_degrees)


def _prior(affinity: Tensor, slopes: Tensor, counts: Tensor, log_degrees: Tensor) -> Tensor:
    """The offsets make an untrained relation prefer its frequent answers."""
    ever, often, connected = slopes
    return (
        affinity.addcmul(ever + 1, counts.sign()).addcmul_(often + 0.5, counts.log1p()).addcmul_(connected, log_degrees)
    )


def _inverse(graph: Graph, relations: Tensor) -> Tensor:
    return (relations + graph.num_relations) % (2 * graph.num_relations)


def _terms(graph: Graph) -> Adjacency:
    """The terms of each entity's profile, over the rows of a and then of b."""
    branches, log_sizes, count = graph.branches.of_nodes, graph.branches.log_sizes, 2 * graph.num_relations
    scale = branches.degrees.float().rsqrt()[branches.targets]
    weights = torch.stack([scale, scale * log_sizes], 1).flatten()
    rows = torch.stack([branches.sources, branches.sources + count], 1).flatten()
    used = weights > 0
    return Adjacency(offsets(used)[2 * branches.ptr], rows[used], 2 * count).weighted(weights[used])
