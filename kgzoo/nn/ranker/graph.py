"""All that the ranker reads. It is made once from a log, so that a query's work is a few short walks."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.ranker import neighbours
from kgzoo.nn.ranker.attributes import Attributes
from kgzoo.nn.ranker.histories import EventGraph, Histories, item_statistics
from kgzoo.ops.adjacency import Adjacency, offsets
from kgzoo.ops.paths import sum_at
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.ops.walks import Links

PathKind = Literal["together", "next", "regression", "vectors", "attributes", "own", "user"]
PATH_KINDS: tuple[PathKind, ...] = get_args(PathKind)
# A link's type is its category × LEVELS + the level of its strength. The graph's own triples follow, by relation.
CATEGORIES = (*PATH_KINDS, "against", "bestseller")
LEVELS, LEVELS_AN_OCTAVE = 128, 8
NEIGHBOURS = {"together": 128, "next": 64, "regression": 128, "vectors": 32, "attributes": 32, "user": 256}
_BESTSELLERS, _MOST_TRIPLES, _LONGEST_HISTORY, _SECOND_STEP = 512, 128, 512, 64


@dataclass(kw_only=True, eq=False)
class RankerGraph:
    """The nodes are the items, then one that all users hold and that leads to the bestsellers, then users' values.

    Attributes:
        histories: It has one more user than the log, who stands for all those with no rows.
        links: From each node to the items that it speaks for.
        second_links: A few of each item's links, to follow from a query's best candidates.
        attributes: From each item to its attributes.
        attribute_features: [attributes, 2]: the logarithms of their items, and of those items' users.
        attribute_ids: [attributes, 2]: `Attributes.relations` and `Attributes.values`.
        entities: As in the log's graph.
        user_values: Each user's, with their relations as types.
        vectors: Each item's, of length 1 or 0.
    """

    histories: Histories
    item_features: Tensor
    links: Links
    second_links: Links
    attributes: Links
    attribute_features: Tensor
    attribute_ids: Tensor
    entities: Tensor
    user_values: Links
    vectors: Tensor
    repeats: bool

    @classmethod
    def of(cls, graph: EventGraph, kinds: Collection[PathKind], vectors: Tensor) -> Self:
        """`vectors` has zeros for the items that have none. Theirs are then guessed from their attributes."""
        histories, count = Histories.of(graph), graph.num_items
        histories = histories._replace(ptr=torch.cat([histories.ptr, histories.ptr[-1:]]))
        chosen, attributes = histories.positives().latest(_LONGEST_HISTORY), graph.shared(Attributes.of)
        statistics = item_statistics(histories, count, graph.is_dated)
        users = statistics[0].expm1()
        recent = sum_at((-2 * chosen.ages[:, 1]).exp2(), chosen.items, count)
        # Nothing is known against a new item, so it stands among the better half.
        presumed = torch.where(users > 0, recent, recent.mean())
        vectors = torch.where((has_vector := vectors.any(1) & graph.is_warm)[:, None], vectors, 0)
        if has_vector.any() and not has_vector.all():
            vectors = torch.where(has_vector[:, None], vectors, unit_rows(attributes.guess(vectors, has_vector)))
        expected = attributes.guess(statistics[0][:, None], graph.is_warm)[:, 0] * ~graph.is_warm
        makers: dict[str, Any] = {
            "together": lambda k: neighbours.chosen_together(chosen, count, k),
            "next": lambda k: neighbours.chosen_next(chosen, count, k),
            "regression": lambda k: neighbours.regressed(chosen, count, k, 1.5 if graph.follows_calendar else None),
            "vectors": lambda k: neighbours.nearest_vectors(vectors, k),
            "attributes": lambda k: neighbours.alike(attributes, presumed, k),
            "own": lambda _: neighbours.themselves(users),
            "user": lambda k: neighbours.liked_by_holders(chosen, graph.user_facts, graph.num_user_values, count, k),
        }
        rows = {kind: makers[kind](NEIGHBOURS.get(kind)) for kind in PATH_KINDS if kind in kinds}
        parts = [(count + 1 if kind == "user" else 0, each, _types(kind, each.weight)) for kind, each in rows.items()]
        best = recent.argsort(descending=True, stable=True)[:_BESTSELLERS]
        shares = (recent[best] + 1e-3) / (recent[best[0]] + 1e-3)
        parts.append((count, Adjacency(best.new_tensor([0, len(best)]), best, count), _types("bestseller", shares)))
        if "attributes" in kinds:
            parts.append((0, *_triples_between_items(graph)))
        links = _merged(parts, count + 1 + graph.num_user_values, count)
        near = rows["together"].degrees.clamp(max=_SECOND_STEP) if "together" in rows else 0

        sizes = attributes.totals(torch.ones_like(users)).clamp(min=1), attributes.totals(users + 0.5) + 0.5
        holders, relations, values = graph.user_facts.T
        of_users, order = Adjacency.sort(values, holders, graph.num_user_values, graph.num_users + 1)
        described = [attributes.of_items.degrees.float().log1p(), *_like_others(rows.get("attributes"), users)]
        return cls(
            histories=histories,
            item_features=torch.stack([*statistics, *described, expected], 1),
            links=links,
            second_links=links._replace(starts=links.starts[:count], stops=links.starts[:count] + near),
            attributes=Links.of(attributes.of_items),
            attribute_features=torch.stack(sizes, 1).log(),
            attribute_ids=torch.stack(attributes[1:], 1),
            entities=graph.entities,
            user_values=Links.of(of_users, relations[order]),
            vectors=vectors,
            repeats=graph.repeats,
        )

    @property
    def num_items(self) -> int:
        return len(self.item_features)

    @property
    def device(self) -> torch.device:
        return self.item_features.device

    @cached_property
    def rarity(self) -> Tensor:
        """Of each attribute: 1 over the root of its number of items."""
        return (self.attribute_features[:, 0] / -2).exp()

    @cached_property
    def has_vectors(self) -> Tensor:
        return self.vectors.any().float()

    @cached_property
    def typical_marks(self) -> Tensor:
        """Those of a plain positive."""
        marks = self.histories.marks[self.histories.marks[:, 0] == 1]
        return marks.median(0).values if len(marks) else torch.eye(1, marks.size(1), device=self.device)[0]

    def for_users(self, users: Tensor, histories: Histories, facts: Tensor) -> Self:
        """With only these users, who have these histories. Their (position, relation, value) `facts` win."""
        owners, values, relations = self.user_values.out_of(users)
        own = torch.stack([owners, relations, values], 1)
        facts = torch.cat([own[~torch.isin(owners << 32 | relations, facts[:, 0] << 32 | facts[:, 1])], facts])
        rows, order = Adjacency.sort(facts[:, 2], facts[:, 0], self.user_values.num_targets, len(users))
        twin = copy.copy(self)
        vars(twin).update(rarity=self.rarity, has_vectors=self.has_vectors, typical_marks=self.typical_marks)
        twin.histories, twin.user_values = histories, Links.of(rows, facts[order, 1])
        return twin

    def tensors(self) -> dict[str, Tensor]:
        """All of it by name, for `from_tensors`."""
        found: dict[str, Tensor] = {}
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            parts = {f"{name}.{n}": part for n, part in enumerate(value)} if isinstance(value, tuple) else {name: value}
            found |= {key: torch.as_tensor(part) for key, part in parts.items()}
        return {key: part for key, part in found.items() if key not in ("second_links.2", "second_links.3")}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        plain = {key: part if part.dim() else part.item() for key, part in tensors.items()}
        plain |= {f"second_links.{n}": plain[f"links.{n}"] for n in (2, 3)}
        values: dict[str, Any] = {}
        for each in fields(cls):
            kind: Any = each.type
            count = len(getattr(kind, "_fields", ()))
            values[each.name] = kind(*(plain[f"{each.name}.{n}"] for n in range(count))) if count else plain[each.name]
        return cls(**values)


def _types(category: str, strengths: Any) -> Tensor:
    levels = (-LEVELS_AN_OCTAVE * strengths.abs().log2()).nan_to_num().round().clamp(0, LEVELS - 1).int()
    return levels + LEVELS * torch.where(strengths < 0, CATEGORIES.index("against"), CATEGORIES.index(category)).int()


def _triples_between_items(graph: EventGraph) -> tuple[Adjacency, Tensor]:
    triples, count = with_inverses(graph.triples, graph.num_relations), graph.num_items
    triples = triples[(triples[:, ::2] < count).all(1)]
    rows = Adjacency.sort(torch.arange(len(triples), device=graph.device), triples[:, 0], 0, count)[0]
    rows = rows.first(_MOST_TRIPLES)
    return Adjacency(rows.ptr, triples[rows.sources, 2], count), triples[rows.sources, 1] + len(CATEGORIES) * LEVELS


def _merged(parts: list[tuple[int, Adjacency, Tensor]], num_nodes: int, num_items: int) -> Links:
    """Each part has the rows of the nodes from a first one on. A node's links keep the order of the parts."""
    filled = parts[0][1].ptr.new_zeros(num_nodes)
    for first, rows, _ in parts:
        filled[first : first + rows.num_targets] += rows.degrees
    ptr = offsets(filled)
    filled, (targets, types) = ptr[:-1].clone(), torch.empty(2, int(ptr[-1]), dtype=torch.int32, device=ptr.device)
    for first, rows, own_types in parts:
        free = filled[first : first + rows.num_targets]
        places = torch.repeat_interleave(free - rows.ptr[:-1], rows.degrees)
        places += torch.arange(rows.num_edges, device=ptr.device)
        targets[places], types[places] = rows.sources.int(), own_types.int()
        free += rows.degrees
    return Links(ptr[:-1], ptr[1:], targets, types, num_items)


def _like_others(alike: Adjacency | None, users: Tensor) -> list[Tensor]:
    """How popular the items with like attributes are, which is all that is known of a new item's own appeal."""
    if alike is None or alike.weight is None:
        return [torch.zeros_like(users)] * 2
    weights = alike.weight.square() * (users > 0)[alike.sources]
    total = sum_at(weights, alike.targets, len(users)) + 1e-3
    return [sum_at(weights * users.log1p()[alike.sources], alike.targets, len(users)) / total, total.log()]
