"""Attention over the paths from a user to each candidate."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from kgzoo.nn.networks.tables import BOTH_DIRECTIONS, Table
from kgzoo.nn.ranker.graph import CATEGORIES, LEVELS, LEVELS_AN_OCTAVE, PathKind, RankerGraph
from kgzoo.nn.ranker.histories import signed_log
from kgzoo.nn.ranker.queries import Users, feature_counts
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.sparse import aggregate, edge_dot
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.ops.walks import Links, path_sums, strongest

_HEADS_A_KIND = 6
_LEADERS, _MOST_ATTRIBUTES = 96, 256
_LARGEST_LOGIT = 12.0
_RIDGE, _LEAST_DEVIATION = 0.3, 0.5
_COSINE_SCALE = 8
_LOG_2 = 0.6931


class Fixed(NamedTuple):
    """What is the same for all users: `Walk.table`, and each item's appeal."""

    table: tuple[Tensor, Tensor]
    appeal: Tensor


class Walk(NamedTuple):
    """What a batch of users sends, whichever items are then scored.

    Attributes:
        x: For each of the users' entries, its weight in the heads of the links, the attributes and the tastes.
        table: For each type of link, its weight in the heads of the links and of the second step.
        proposals: Each user's candidates, the likeliest first.
        leaders: The first of those, from which the second step leaves with the weights `from_leaders`.
        attributes: The attributes that the user's items have most of. `profile` is their weight in each head, and
            `gates` is what that has been multiplied by.
        tastes: [tastes, users, width]: weighted means of the items' vectors.
    """

    users: Users
    x: tuple[Tensor, Tensor, Tensor]
    table: tuple[Tensor, Tensor]
    proposals: Adjacency
    leaders: Adjacency
    from_leaders: Tensor
    attributes: Adjacency
    profile: Tensor
    gates: Tensor
    tastes: Tensor


class Evidence(NamedTuple):
    """For each pair of a user and an item: each head's sum over the paths, and the cosines with the tastes."""

    links: Tensor
    attributes: Tensor
    second_step: Tensor
    cosines: Tensor


class RankerNetwork(nn.Module):
    """Each head weighs a path by exp(logit), and sums over the paths from the user to an item.

    A logit is linear in the logarithms of what lies along the path: the age of the user's event, the degrees, the
    strength of a link. It has a term for each relation. So one head can be RP3beta, another a count of recent items by
    the same author. The first head proposes the candidates, and a small network turns all sums into a score.
    """

    mask: Tensor
    centres: Tensor
    means: Tensor
    new_item_bias: Tensor
    taste_weight: Tensor
    """Validation chooses these two. The network has learned from weaker vectors than it serves with."""
    whitening: Tensor
    item_whitening: Tensor

    def __init__(
        self, graph: Any, kinds: Sequence[PathKind], marks: int, is_dated: bool, width: int, candidates: int
    ) -> None:
        """`graph` gives the numbers of the relations, of items and of users."""
        super().__init__()
        self.settings = {"kinds": kinds, "marks": marks, "is_dated": is_dated, "width": width, "candidates": candidates}
        self.paths, self.is_dated, self.width, self.candidates = kinds, is_dated, width, candidates
        heads = -(-(1 + _HEADS_A_KIND * len(kinds)) // LANES) * LANES
        self.splits = heads, LANES, 1 + is_dated
        of_entry, self.of_user, self.of_item = feature_counts(marks, is_dated)
        self.lin_entry = nn.Linear(of_entry, sum(self.splits), bias=False)
        self.link_powers, self.link_biases = (nn.Parameter(torch.zeros(len(CATEGORIES), heads + LANES)) for _ in "ab")
        self.link_relations = Table(graph, *BOTH_DIRECTIONS, width=heads + LANES, std=0.0)
        self.user_relations = Table(graph, "user_relations", width=sum(self.splits), std=0.0)
        self.relations: Any = nn.ModuleList(Table(graph, *BOTH_DIRECTIONS, width=LANES, std=0.0) for _ in range(2))
        self.words, self.lin_attribute = nn.Parameter(torch.zeros(1, LANES)), nn.Linear(4, LANES)
        self.lin_leader, self.lin_appeal = nn.Linear(3, LANES), nn.Linear(self.of_item, 1, bias=False)
        self.floor = nn.Parameter(torch.tensor(-4.0))
        inputs = heads + 2 * LANES + self.splits[2] + self.of_item + self.of_user
        self.lin_in, self.lin_hidden = nn.Linear(inputs, width - 1), nn.Linear(width, width)
        self.lin_skip, self.lin_out = nn.Linear(inputs, 1, bias=False), nn.Linear(width, 1, bias=False)
        self.register_buffer("mask", _mask(kinds, heads), persistent=False)
        self.register_buffer("centres", torch.zeros(len(CATEGORIES)))
        self.register_buffer("means", torch.zeros(inputs))
        self.register_buffer("whitening", torch.eye(inputs))
        self.register_buffer("item_whitening", torch.eye(self.of_item))
        self.register_buffer("new_item_bias", torch.zeros(()))
        self.register_buffer("taste_weight", torch.zeros(()))
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """The heads start apart, as walks of several sharpnesses. The score starts from the proposals' order."""
        self.lin_entry.weight.normal_(std=0.2)[0].zero_()
        self.link_powers.uniform_(0.5, 2.5)[:, 0] = 1.0
        self.link_biases[CATEGORIES.index("against"), 0] = -4.0
        self.link_powers[CATEGORIES.index("regression")] = self.link_powers[CATEGORIES.index("against")] = 1.0
        self.lin_attribute.weight.normal_(std=0.2)[:, 1:3] -= torch.rand(LANES, 1) * torch.tensor([1, -1]) * 0.5
        self.lin_attribute.weight[:, 2] -= 0.7
        self.lin_leader.weight.normal_(std=0.2)[:, 0] += 1
        self.lin_appeal.weight.zero_()
        self.lin_skip.weight.zero_()[0, 0] = 1.0

    def forward(self, graph: RankerGraph, query: tuple[Users, Adjacency]) -> Tensor:
        """The score of each user's items, which are distinct."""
        users, items = query
        return self.score(graph, users, items, self.evidence(graph, self.walk(graph, users), items))

    def fixed(self, graph: RankerGraph) -> Fixed:
        with torch.no_grad():
            appeal = self.appeal(graph) * (self.new_item_bias * graph.item_features[:, 1]).exp()
        return Fixed(self._table(), appeal)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay draws each relation to the others, and the score to the proposals' order."""
        shrunk = self.lin_in, self.lin_hidden, self.lin_out, self.relations, self.link_relations, self.user_relations
        decayed = [each for module in shrunk for each in module.parameters()]
        others = [each for each in self.parameters() if all(each is not other for other in decayed)]
        return [{"params": decayed}, {"params": others, "decay_scale": 0.0, "lr_scale": 2.0}]

    def walk(self, graph: RankerGraph, users: Users, fixed: Fixed | None = None) -> Walk:
        table, appeal = fixed or self.fixed(graph)
        logits = self.lin_entry(users.entry_features)
        if len(self.user_relations.weight):
            logits = logits + pad(self.user_relations.weight, (0, 0, 1, 0)).index_select(0, users.relations + 1)
        x = _exp(logits).split(self.splits, 1)
        with torch.no_grad():
            sources = users.nodes.weighted(x[0][:, 0])
            proposals = strongest(sources, graph.links, self.candidates, table[0][:, 0], appeal, users.excluded)
            leaders = proposals.first(_LEADERS)
            strengths = leaders.weight.log()  # type: ignore[union-attr]
            best = strengths.index_select(0, leaders.ptr.index_select(0, leaders.targets))
            degrees = graph.item_features[:, 0].index_select(0, leaders.sources) - 3
        from_leaders = _exp(self.lin_leader(torch.stack([strengths - best, 0.3 * best, degrees], 1)))
        of_items = (part.index_select(0, users.item_entries) for part in x[1:])
        attributes, profile, gates = self._profile(graph, users, next(of_items))
        tastes = [unit_rows(aggregate(users.items, weights, graph.vectors)) for weights in next(of_items).T]
        return Walk(users, x, table, proposals, leaders, from_leaders, attributes, profile, gates, torch.stack(tastes))

    def evidence(self, graph: RankerGraph, walk: Walk, items: Adjacency) -> Evidence:
        return Evidence(
            path_sums(walk.x[0], walk.table[0], walk.users.nodes, graph.links, items),
            path_sums(walk.profile, None, walk.attributes, graph.attributes, items, backwards=True),
            path_sums(walk.from_leaders, walk.table[1], walk.leaders, graph.second_links, items),
            torch.stack([edge_dot(items, taste, graph.vectors) for taste in walk.tastes], 1),
        )

    def score(self, graph: RankerGraph, users: Users, items: Adjacency, evidence: Evidence) -> Tensor:
        return self.read_out(self.inputs(graph, items, evidence), users.features, items.targets)

    def inputs(self, graph: RankerGraph, items: Adjacency, evidence: Evidence) -> list[Tensor]:
        links = signed_log(evidence.links) if "regression" in self.paths else evidence.links.log1p()
        own = graph.item_features.index_select(0, items.sources)
        return [links, evidence.attributes.log1p(), evidence.second_step.log1p(), _COSINE_SCALE * evidence.cosines, own]

    def read_out(self, inputs: list[Tensor], of_users: Tensor, owners: Tensor) -> Tensor:
        """Whitening the inputs is folded into the first layer, whose last column also goes straight into the score."""
        weight = (torch.cat([self.lin_in.weight, self.lin_skip.weight]) @ self.whitening).T
        weights = weight.split([*(part.size(1) for part in inputs), self.of_user])
        hidden = torch.addmm(pad(self.lin_in.bias, (0, 1)) - self.means @ weight, of_users, weights[-1])
        hidden = hidden.index_select(0, owners)
        for part, own in zip(inputs, weights, strict=False):
            hidden = hidden.addmm_(part.to(hidden.dtype), own.to(hidden.dtype))
        scores = (hidden[:, -1] + self.lin_out(silu(self.lin_hidden(silu(hidden))))[:, 0]).to(self.floor.dtype)
        cosines, is_new = inputs[3][:, 0] / _COSINE_SCALE, inputs[4][:, 1]
        return scores + self.taste_weight * cosines + self.new_item_bias * is_new

    def appeal(self, graph: RankerGraph, items: Tensor | None = None) -> Tensor:
        """What the proposing head's sum is multiplied by, for these items or all."""
        features = graph.item_features if items is None else graph.item_features.index_select(0, items)
        own = slice(-self.of_item - self.of_user, -self.of_user)
        weight = 0.3 * (self.lin_appeal.weight[:, :, None] * self.item_whitening).sum(1)[0]
        return _exp((features * weight).sum(1) - (self.means[own] * weight).sum())

    def proposal_scores(self, graph: RankerGraph, items: Adjacency, evidence: Evidence) -> Tensor:
        return ((evidence.links[:, 0] + self.floor.exp()) * self.appeal(graph, items.sources)).log()

    @torch.no_grad()
    def calibrate(self, graph: RankerGraph, users: Users) -> None:
        """Set the scales from the data: each category's typical strength, and the spread of each input."""
        types = graph.links.out_of(users.nodes.sources[:: 1 + users.nodes.num_edges // 4096])[2]
        counts = torch.bincount(types, minlength=len(CATEGORIES) * LEVELS)[: len(CATEGORIES) * LEVELS].view(-1, LEVELS)
        self.centres.copy_((counts * torch.arange(LEVELS, device=graph.device)).sum(1) / counts.sum(1).clamp(min=1))
        self.centres[CATEGORIES.index("against")] = self.centres[CATEGORIES.index("regression")]
        items = (walk := self.walk(graph, users)).proposals
        if items.num_edges > 1:
            inputs = self.inputs(graph, items, self.evidence(graph, walk, items))
            joined = torch.cat([*inputs, users.features[items.targets]], 1)
            self.means.copy_(joined.mean(0))
            self.whitening.copy_(_whitening(joined))
            self.item_whitening.copy_(_whitening(inputs[-1]))

    def _table(self) -> tuple[Tensor, Tensor]:
        levels = torch.arange(LEVELS, device=self.centres.device)
        strengths = (self.centres[:, None] - levels) * (_LOG_2 / LEVELS_AN_OCTAVE)
        logits = torch.addcmul(self.link_biases[:, None], self.link_powers[:, None], strengths[..., None])
        by_level = (_exp(logits) * self.mask[:, None]).flatten(0, 1)
        by_relation = _exp(self.link_relations.weight) * self.mask[CATEGORIES.index("attributes")]
        links, second_step = torch.cat([by_level, by_relation]).split([self.splits[0], LANES], 1)
        return links.contiguous(), second_step.contiguous()

    def _profile(self, graph: RankerGraph, users: Users, x: Tensor) -> tuple[Adjacency, Tensor, Tensor]:
        links: Links = graph.attributes
        if "attributes" not in self.paths:
            links = links._replace(stops=links.starts)
        ones, rarity = x.new_ones(len(x)), graph.rarity
        held = strongest(users.items.weighted(ones), links, _MOST_ATTRIBUTES, scale=rarity)
        assert held.weight is not None
        counts = held.weight / rarity.index_select(0, held.sources)
        sizes = graph.attribute_features.index_select(0, held.sources) - x.new_tensor([2, 4])
        lengths = users.features[:, :1].index_select(0, held.targets)
        relations = torch.cat([*(table.weight for table in self.relations), self.words])
        own = relations.index_select(0, graph.attribute_ids[:, 0].index_select(0, held.sources))
        gates = _exp(self.lin_attribute(torch.cat([counts.log()[:, None], sizes, lengths], 1)) + own)
        return held, gates * path_sums(x, None, users.items, links, held), gates


def _exp(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32)).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT).exp()


def _whitening(inputs: Tensor) -> Tensor:
    """Enlarges the small differences between like inputs, such as sales now and a month ago, which say much."""
    scaled = (inputs - inputs.mean(0)).double() / (deviations := inputs.std(0).clamp(min=_LEAST_DEVIATION))
    spreads, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled))
    return (axes * (spreads + _RIDGE).rsqrt()) @ axes.T / deviations


def _mask(kinds: Sequence[PathKind], heads: int) -> Tensor:
    """[categories, heads + those of the second step]: the sign with which a link counts in a head, or 0."""
    mask = torch.zeros(len(CATEGORIES), heads + LANES)
    for kind, own in zip(kinds, torch.arange(1, heads).tensor_split(max(1, len(kinds))), strict=False):
        mask[CATEGORIES.index(kind), own] = 1
    mask[CATEGORIES.index("against")] = -mask[CATEGORIES.index("regression")]
    mask[:, 0], mask[CATEGORIES.index("together"), heads:] = 1, 1
    return mask
