"""The vector of a user who is only a history."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kgzoo.nn.networks import InteractionGraph
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.predictors.base import Array, Predictor
from kgzoo.predictors.saved import NEW_USERS
from kgzoo.predictors.saved_networks import load_network, network_arrays


class KGATUsers:
    """The items' layers are propagated once, for the first history."""

    def __init__(self, network: Any, graph: InteractionGraph, is_plain: bool = True) -> None:
        self.network, self.graph, self.is_plain = network, graph, is_plain

    def __call__(self, items: Tensor) -> Tensor:
        return self.network.new_user(self._item_layers, items)

    @cached_property
    def _item_layers(self) -> list[Tensor]:
        return self.network.item_layers(self.graph)


class NewUsers(Predictor):
    """Gives a history's [1, width] vector, scaled as the known users' are."""

    shares_weights = True

    def __init__(self, vector_of: Callable[[Tensor], Tensor], temperature: float | None, device: Any = "cpu") -> None:
        self.vector_of, self.temperature, self.device = vector_of, temperature, device
        self.file = NEW_USERS if isinstance(vector_of, KGATUsers) and vector_of.is_plain else None

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        network, graph, more = load_network(arrays, data)
        return cls(KGATUsers(network, graph), **more)

    def arrays(self) -> dict[str, Array]:
        assert isinstance(self.vector_of, KGATUsers)
        return network_arrays(self.vector_of.network, self.vector_of.graph, temperature=self.temperature)

    @torch.no_grad()
    def __call__(self, history: Array) -> Tensor:
        vector = self.vector_of(torch.as_tensor(history, device=self.device))
        return vector if self.temperature is None else unit_rows(vector) / self.temperature
