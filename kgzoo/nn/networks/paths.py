"""The link predictor that scores the paths out of each query. It has no parameter for any entity."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kgzoo.nn.frontier import Budget, Frontier, Hop
from kgzoo.nn.networks.graphs import Graph
from kgzoo.nn.networks.prior import Prior, Profiles
from kgzoo.nn.networks.tables import BOTH_DIRECTIONS, Table, by_id
from kgzoo.nn.path_conv import PathConv
from kgzoo.ops.frontier import positions
from kgzoo.ops.paths import node_update, sum_at

ANY_RELATION = -1
_RELATION_HIDDEN = 128
_ReadOut = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


class PathQuery(NamedTuple):
    """(anchor, relation, ?) for each row. A head is asked for under the inverse relation.

    Attributes:
        relations: With `ANY_RELATION`, the query looks for whatever the anchor may be linked to.
        others: [queries, n] entities whose prior is wanted too, whether they are reached or not.
        pairs: (queries, tails) whose relations are wanted. Those queries have `ANY_RELATION`.
    """

    anchors: Tensor
    relations: Tensor
    others: Tensor | None = None
    pairs: tuple[Tensor, Tensor] | None = None


class Reached(NamedTuple):
    """One row for each pair of a query and an entity that it has reached. The anchors come first.

    Attributes:
        keys: query × entities + entity.
        flow: The sum over the layers of the flow at the entity.
        others: The priors of the query's `others`.
        relations: For its `pairs`, the logits of the relations and then of their inverses.
    """

    keys: Tensor
    batch: Tensor
    nodes: Tensor
    flow: Tensor
    priors: Tensor
    scores: Tensor
    others: Tensor
    relations: Tensor | None
    hops: list[Hop]


class PathNetwork(nn.Module):
    """An entity's score is its prior, plus what the paths to it say if there are any."""

    def __init__(self, graph: Graph, width: int, layers: int, budget: Budget, attention: bool = True) -> None:
        super().__init__()
        kinds, self.budget, self.width, self.attention = BOTH_DIRECTIONS, budget, width, attention
        self.queries, self.any_query = Table(graph, *kinds, width=width, std=1.0), nn.Parameter(torch.randn(width))
        self.profiles, self.prior = Profiles(graph, width), Prior(graph, width)
        self.lin_anchor, self.lin_degree = nn.Linear(width, width), nn.Linear(1, width)
        convs = (PathConv(width, width, 2 * graph.num_relations, attention=attention) for _ in range(layers))
        self.convs: Any = nn.ModuleList(by_id(conv, *kinds) for conv in convs)
        self.lin, self.lin_query = nn.Linear(2 * width + 4, width, bias=False), nn.Linear(width, width)
        self.norm, self.lin_score = nn.LayerNorm(width), nn.Linear(width, 1)
        self.lin_pair = nn.Linear(3 * width, _RELATION_HIDDEN)
        self.relation_classes = Table(graph, *kinds, width=_RELATION_HIDDEN, std=0.02)

    def forward(self, graph: Graph, query: PathQuery) -> Reached:
        x = context = self.context(query.relations, self.profiles(graph, query.anchors))

        frontier = Frontier.start(graph.branches, query.anchors, self.budget)
        visits, hops = _Visits(frontier, x), []
        for conv in self.convs:
            hops.append(hop := conv.follow(x, frontier, context))
            frontier = hop.frontier
            rows, own = visits.enter(frontier, self.lin_degree)
            x = own + conv((x, own), hop, query=context)
            visits.record(rows, x, frontier.flow)

        relations = query.pairs and self._relation_logits(graph, query.anchors, visits, *query.pairs)
        return Reached(visits.keys, *self._read_out(graph, query, context, visits), relations, hops)

    def context(self, relations: Tensor, profiles: Tensor) -> Tensor:
        """What each query tells all layers, from its relation and its anchor's profile."""
        asked = self.queries.weight.index_select(0, relations.clamp(min=0))
        return torch.where(relations[:, None] == ANY_RELATION, self.any_query, asked) + self.lin_anchor(profiles)

    def _read_out(self, graph: Graph, query: PathQuery, context: Tensor, visits: _Visits) -> _ReadOut:
        batch, nodes, count = visits.keys // graph.num_entities, visits.keys % graph.num_entities, len(visits.keys)
        others = nodes.new_zeros(len(context), 0) if query.others is None else query.others
        pairs = torch.cat([batch, batch[: len(others)].repeat_interleave(others.size(1))])
        priors, profiles, counts = self.prior.of_pairs(
            graph, self.profiles, query.relations.clamp(min=0), pairs, torch.cat([nodes, others.flatten()]), count
        )
        flow, (prior, of_others) = visits.flow(), priors.tensor_split([count])
        features = torch.stack([2 + 0.3 * (flow + 1e-9).log(), 0.3 * prior, counts.log1p(), counts.sign()])
        context = self.lin_query(context)
        hidden = node_update(profiles, visits.states, features, context, batch, self.lin.weight, self.norm)
        scores = prior + self.lin_score(hidden)[:, 0] + 2  # From the start, being reached counts for something.
        return batch, nodes, flow, prior, scores, of_others.view_as(others)

    def _relation_logits(self, graph: Graph, anchors: Tensor, visits: _Visits, *pairs: Tensor) -> Tensor:
        batch, tails = pairs
        rows = positions(visits.keys, batch * graph.num_entities + tails)
        states = visits.states.index_select(0, rows.clamp(min=0)) * (rows >= 0)[:, None]
        ends = self.profiles(graph, torch.cat([anchors[batch], tails])).tensor_split(2)
        return self.lin_pair(torch.cat([states, *ends], 1)).relu() @ self.relation_classes.weight.T


class _Visits:
    """The latest state of each entity that each query has reached."""

    def __init__(self, start: Frontier, x: Tensor) -> None:
        self.keys, self.states = start.batch * start.graph.num_nodes + start.nodes, x
        self._rows: list[Tensor] = []
        self._flows: list[Tensor] = []

    def enter(self, frontier: Frontier, first_state: nn.Linear) -> tuple[Tensor, Tensor]:
        """The rows and the states of the frontier's nodes. One that is new to its query knows just its degree."""
        keys = frontier.batch * frontier.graph.num_nodes + frontier.nodes
        rows = positions(self.keys, keys)
        new = (rows < 0).nonzero().flatten()
        rows[new] = torch.arange(len(self.keys), len(self.keys) + len(new), device=rows.device)
        degrees = frontier.graph.log_degrees.gather(0, frontier.nodes.gather(0, new)).to(self.states.dtype)
        self.keys = torch.cat([self.keys, keys.gather(0, new)])
        self.states = torch.cat([self.states, first_state(0.3 * degrees[:, None])])
        return rows, self.states.index_select(0, rows)

    def record(self, rows: Tensor, x: Tensor, flow: Tensor) -> None:
        self.states.index_copy_(0, rows, x)
        self._rows.append(rows)
        self._flows.append(flow)

    def flow(self) -> Tensor:
        return sum_at(torch.cat(self._flows), torch.cat(self._rows), len(self.keys))
