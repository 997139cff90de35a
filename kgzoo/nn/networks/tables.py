"""Weights with a row for each id. They say whose rows they hold, so that they can follow the ids into other data."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import nn

from kgzoo.nn.networks.graphs import Graph

Kind = Literal[
    "users",
    "items",
    "entities",
    "relations",
    "inverse relations",
    "interaction",
    "inverse interaction",
    "user_relations",
]
BOTH_DIRECTIONS: tuple[Kind, Kind] = "relations", "inverse relations"


class Table(nn.Embedding):
    """A normally distributed vector for each id of these `kinds`, kind after kind."""

    def __init__(self, graph: Graph, *kinds: Kind, width: int, std: float = 0.1) -> None:
        self.kinds, self.std = kinds, std
        super().__init__(count_of(graph, kinds), width)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.normal_().mul_(self.std)


def by_id[M: nn.Module](module: M, *kinds: Kind) -> M:
    """Say that the module's own parameters have a row for each id of these `kinds`, as a `Table` does."""
    vars(module)["kinds"] = kinds
    return module


def count_of(graph: Graph, kinds: Iterable[Kind]) -> int:
    names = (kind.removeprefix("inverse ") for kind in kinds)
    return sum(1 if name == "interaction" else getattr(graph, f"num_{name}") for name in names)
