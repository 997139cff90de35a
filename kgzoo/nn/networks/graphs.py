"""The graphs that networks run on. A network holds weights only, so any graph over the same ids will do."""

import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from kgzoo.nn.graph import PreparedGraph
from kgzoo.ops import Adjacency
from kgzoo.ops.branches import BLOCK, Branches, Edges


@dataclass(kw_only=True, eq=False)
class Graph:
    """Triples, as (head, relation, tail) rows of indices. Link predictors run on this.

    Attributes:
        hidden: In a training step, the rows that it is about to predict. A network may leave them out of its input.
        left_out: Rising rows of the triples that `branches` lacks. That spares a large graph a copy without them.
    """

    triples: Tensor
    num_entities: int
    num_relations: int
    hidden: Tensor | None = None
    left_out: Tensor | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of(triples: Any, num_entities: int, num_relations: int) -> Graph:
        """From an array. A large one is not copied, so it must not change."""
        tensor = torch.as_tensor(triples) if len(triples) > BLOCK else torch.tensor(triples)
        return Graph(triples=tensor, num_entities=num_entities, num_relations=num_relations)

    def with_triples(self, triples: Tensor) -> Self:
        """A new graph over the same ids. It shares nothing that was derived from this one."""
        return replace(self, triples=triples)

    @property
    def device(self) -> torch.device:
        return self.triples.device

    @property
    def branches(self) -> Branches:
        """Each triple as an edge from its head, and as one from its tail under the inverse relation."""
        return self.once(branches_of)

    def once[T](self, derive: Callable[..., T], *arguments: Hashable) -> T:
        """`derive(graph, *arguments)`, computed once and shared by all views of this graph."""
        if (key := (derive, *arguments)) not in self._derived:
            with torch.inference_mode(False):  # It may serve training later.
                self._derived[key] = derive(self, *arguments)
        return self._derived[key]

    def keep[T](self, derive: Callable[..., T], value: T) -> Self:
        """Take a value that was computed elsewhere as the result of `once(derive)`."""
        self._derived[derive,] = value
        return self

    def has(self, derive: Callable[..., Any]) -> bool:
        return (derive,) in self._derived

    def forget(self) -> None:
        """Free all that was derived."""
        self._derived.clear()

    def hiding(self, rows: Tensor | None) -> Self:
        """A view of this graph with other `hidden` rows."""
        view = copy.copy(self)
        view.hidden = rows
        return view

    def to(self, device: torch.device) -> Self:
        if device == self.device:
            return self
        tensors: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{name: value.to(device) for name, value in tensors.items()})


@dataclass(kw_only=True, eq=False)
class InteractionGraph(Graph):
    """Users' interactions with items, and the triples about those items. Recommenders run on this.

    The items are numbered first among the entities. As nodes, the users come before the entities.

    Attributes:
        interactions: (user, item) rows. `hidden` holds positions among them.
        rejections: (user, item) rows labelled 0, if the loss learns from them.
        is_warm: For each item, whether some user has chosen or rejected it.
        entities: Each entity's index in the data, of which the graph may hold only a part.
        attention: What `KGATNetwork.fix_attention` has computed.
    """

    interactions: Tensor
    rejections: Tensor
    is_warm: Tensor
    entities: Tensor
    num_users: int
    num_items: int
    attention: Any = None

    @property
    def histories(self) -> Adjacency:
        """Each user's items."""
        return self.once(sorted_histories)[0]

    @property
    def knowledge(self) -> PreparedGraph:
        """The triples as undirected edges between entities: each edge has a reverse of the same relation."""
        return self.once(_knowledge)

    def collaborative(self, interactions: bool = True, self_loops: bool = False) -> PreparedGraph:
        """Edges between nodes, from tail to head: the interactions, the triples, all their inverses, and any loops.

        Relation 0 is the interaction, r + 1 is the relation r, and their inverses follow in the same order.
        """
        return self.once(_collaborative, interactions, self_loops)


def with_inverses(triples: Tensor, num_relations: int) -> Tensor:
    """The triples, then each of them reversed under its relation plus `num_relations`."""
    return torch.cat([triples, triples.flip(1) + triples.new_tensor([0, num_relations, 0])])


def sorted_histories(graph: InteractionGraph) -> tuple[Adjacency, Tensor]:
    """`histories`, and the position of each of its edges among the interactions."""
    users, items = graph.interactions.T
    return Adjacency.sort(items, users, graph.num_items, graph.num_users)


def branches_of(graph: Graph) -> Branches:
    def blocks() -> Iterator[Edges]:
        for number, rows in enumerate(graph.triples.split(BLOCK)):
            if graph.left_out is not None:
                own = graph.left_out[graph.left_out // BLOCK == number] % BLOCK
                rows = rows[rows.new_ones(len(rows), dtype=torch.bool).index_fill_(0, own, False)]
            heads, relations, tails = rows.T
            yield from ((heads, relations, tails), (tails, relations + graph.num_relations, heads))

    return Branches(blocks, graph.num_entities, 2 * graph.num_relations)


def _knowledge(graph: InteractionGraph) -> PreparedGraph:
    triples = with_inverses(graph.triples, 0)
    return PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], graph.num_entities, max(1, graph.num_relations))


def _collaborative(graph: InteractionGraph, interactions: bool, self_loops: bool) -> PreparedGraph:
    first, relations, nodes = graph.num_users, graph.num_relations + 1, graph.num_users + graph.num_entities
    users, items = graph.interactions[: None if interactions else 0].T
    chosen = torch.stack([users, torch.zeros_like(users), items + first], 1)
    triples = with_inverses(torch.cat([chosen, graph.triples + users.new_tensor([first, 1, first])]), relations)
    if self_loops:
        triples = torch.cat([triples, torch.arange(nodes, device=users.device)[:, None] * users.new_tensor([1, 0, 1])])
    return PreparedGraph(triples[:, [2, 0]].T, triples[:, 1], nodes, 2 * relations)
