"""A trained `PathNetwork` on one graph, answering queries without gradients."""

import sys
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import Graph
from kgzoo.nn.networks.paths import PathNetwork, PathQuery
from kgzoo.nn.path_conv import PathConv
from kgzoo.nn.propagation import is_unchanged
from kgzoo.ops.dispatch import LANES, find_kernel
from kgzoo.ops.paths import sum_at


class Scored(NamedTuple):
    """One row for each pair of a query and an entity."""

    batch: Tensor
    nodes: Tensor
    priors: Tensor
    scores: Tensor


class PathScores:
    """The network's weights must not change afterwards."""

    def __init__(self, network: PathNetwork, graph: Graph) -> None:
        self.network, self.graph = network, graph
        self.is_plain = type(network) is PathNetwork and all(is_unchanged(conv, PathConv) for conv in network.convs)
        self._suits_kernel = self.is_plain and network.attention and network.width % (2 * LANES) == 0
        with torch.no_grad():
            self._profiles = network.profiles(graph)

    @torch.no_grad()
    def priors(self, relations: Tensor) -> Tensor:
        """[relations, entities]: the score of an entity that a query does not reach."""
        return self.network.prior.of_all(self.graph, self._profiles, relations)

    @torch.no_grad()
    def __call__(self, anchors: Tensor, relations: Tensor, listed: Tensor | None = None) -> Scored:
        """Each query's scores of the entities that it reaches or that are `listed`, once each and in any order."""
        network, graph, listed = self.network, self.graph, anchors[:0] if listed is None else listed
        if self._suits_kernel and (kernel := find_kernel("path_walk", 2 * len(graph.triples), self._profiles)):
            return self._walk(kernel, anchors, relations, self._profiles.index_select(0, anchors), listed)
        listed = listed.unique().expand(len(anchors), -1)
        reached = network(graph, PathQuery(anchors, relations, listed))
        batch = torch.arange(len(anchors), device=graph.device)[:, None].expand_as(listed)
        left = ~torch.isin(batch * graph.num_entities + listed, reached.keys)
        others = batch[left], listed[left], reached.others[left], reached.others[left]
        found = reached.batch, reached.nodes, reached.priors, reached.scores
        return Scored(*map(torch.cat, zip(found, others, strict=True)))

    @torch.no_grad()
    def without_own_edges(self, anchors: Tensor, relations: Tensor, answers: Tensor) -> Scored | None:
        """The same, with each query's triple taken from its graph and its answer listed. No triple may be a loop.

        None where the kernel cannot run.
        """
        graph = self.graph
        if not (self._suits_kernel and (kernel := find_kernel("path_walk", sys.maxsize, self._profiles))):
            return None
        nodes, inverses = (
            torch.stack([anchors, answers], 1),
            (relations + graph.num_relations) % (2 * graph.num_relations),
        )
        kinds = torch.stack([relations, inverses], 1)
        ends = torch.stack([nodes, *graph.branches.locate(nodes, kinds, nodes.flip(1))], 2)
        own = self._profiles[nodes.flatten()]
        profiles = self.network.profiles.without_edge(graph, own, nodes.flatten(), kinds.flatten()).unflatten(
            0, (-1, 2)
        )
        return self._walk(kernel, anchors, relations, profiles[:, 0], anchors[:0], (ends, profiles))

    @torch.no_grad()
    def log_shares(
        self, anchors: Tensor, relations: Tensor, answers: Tensor, reached: Scored, totals: Tensor
    ) -> Tensor:
        """Each answer's log-softmax among itself and the answers that the graph lacks, with no pass over the entities.

        `totals` is Σ exp(prior) over all entities, for each query.
        """
        graph, size, count = self.graph, self.graph.num_entities, len(anchors)
        owners, known = graph.branches.targets_of(anchors, relations)
        own = torch.arange(count, device=graph.device) * size + answers
        keys, cells = torch.cat([own, owners * size + known, reached.batch * size + reached.nodes]).unique(
            return_inverse=True
        )
        own, known, found = cells.tensor_split([count, count + len(known)])
        priors = self.network.prior.of_pairs(graph, self.network.profiles, relations, keys // size, keys % size, 0)[0]
        scores = priors.index_copy(0, found, reached.scores).double()
        masses = scores.exp().index_fill_(0, known, 0).index_copy_(0, own, scores[own].exp())
        rest = (totals - sum_at(priors.double().exp(), keys // size, count)).clamp(min=0)
        return (scores[own] - (rest + sum_at(masses, keys // size, count)).log()).to(priors.dtype)

    def _walk(self, kernel: Any, anchors: Tensor, relations: Tensor, profiles: Tensor, *more: Any) -> Scored:
        network, (weights, maps) = self.network, self._packed
        contexts = torch.addmm(maps[1], network.context(relations, profiles), maps[0]).view(
            len(anchors), -1, network.width
        )
        return Scored(*kernel.walk(self.graph.branches, weights, network.budget, anchors, relations, contexts, *more))

    @cached_property
    def _packed(self) -> tuple[Any, tuple[Tensor, Tensor]]:
        """The kernel's weights, and all linear maps of a query's context as one."""
        from kgzoo.ops.cpu.path_walk import Weights

        network, width = self.network, self.network.width
        layers = [
            (conv.relation, conv.att, conv.lin_size.weight[:, 0], conv.lin.weight.T, conv.norm.weight, conv.norm.bias)
            for conv in network.convs
        ]
        groups = (
            [torch.stack(part) for part in zip(*layers, strict=True)],
            (network.lin_degree.weight[:, 0], network.lin_degree.bias),
            (self._profiles, network.prior.wanted.weight, network.prior.slopes.weight),
            (network.lin.weight.T, *network.norm.parameters(), *network.lin_score.parameters()),
        )
        arrays: Any = (tuple(part.detach().contiguous().numpy() for part in group) for group in groups)
        maps = [*(lin for conv in network.convs for lin in (conv.lin_key, conv.lin_query)), network.lin_query]
        weight = torch.cat([torch.eye(width), *(lin.weight for lin in maps)]).T
        bias = torch.cat([torch.zeros(width), *(lin.bias for lin in maps)])
        return Weights._make([*arrays, network.norm.eps]), (weight, bias)
