"""What an entity's own edges say about it, before any path has reached it."""

import torch
from torch import Tensor, nn

from kgzoo.nn.networks.graphs import Graph
from kgzoo.nn.networks.tables import BOTH_DIRECTIONS as KINDS, Table
from kgzoo.ops import Adjacency, aggregate
from kgzoo.ops.adjacency import distinct
from kgzoo.ops.branches import empty_for_lookups
from kgzoo.ops.paths import row_products

_NODES_AT_ONCE = 2**17


class Profiles(nn.Module):
    """Σ (a_r + b_r log n_r) / √k over an entity's k relations, where n_r counts its edges under r."""

    def __init__(self, graph: Graph, width: int) -> None:
        super().__init__()
        self.present, self.frequent = Table(graph, *KINDS, width=width), Table(graph, *KINDS, width=width)

    def forward(self, graph: Graph, nodes: Tensor | None = None) -> Tensor:
        """By default, of all nodes."""
        table = torch.cat([self.present.weight, self.frequent.weight])
        if nodes is not None:
            return graph.branches.profiles(table, nodes)
        if graph.num_entities <= _NODES_AT_ONCE:
            return aggregate(graph.once(_terms), None, table)
        out = empty_for_lookups(table, table.dtype, graph.num_entities, table.size(1))
        for some in torch.arange(len(out), device=graph.device).split(_NODES_AT_ONCE):
            out.index_copy_(0, some, graph.branches.profiles(table, some).to(out.dtype))
        return out

    def without_edge(self, graph: Graph, profiles: Tensor, nodes: Tensor, relations: Tensor) -> Tensor:
        """What the `profiles` of these nodes become if each loses one edge under its relation."""
        counts, ptr = graph.branches.counts(nodes, relations)[:, None], graph.branches.of_nodes.ptr
        kinds = (ptr[nodes + 1] - ptr[nodes])[:, None]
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
        if graph.num_entities <= min(4 * len(nodes), _NODES_AT_ONCE):  # The whole graph's terms are sorted already.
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
    terms = graph.branches.profile_terms(torch.arange(graph.num_entities, device=graph.device))
    assert terms.weight is not None
    return terms.where(terms.weight > 0)
