"""Recommendations by a network that scores each pair of a user and an item."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kgzoo.nn.networks import InteractionGraph, Query, Scores
from kgzoo.predictors.base import Array, ItemPredictor, to_numpy
from kgzoo.predictors.saved_networks import load_network, network_arrays

_PAIRS_AT_ONCE = 2**16


class PairPredictor(ItemPredictor):
    """Asks a network whose weights no longer change.

    Args:
        network: Takes `encoded` and a query.
        graph: Gives the items and the device.
        encoded: What the network has made of the graph. By default the graph itself.
        new_user: Takes `encoded` and a history, and returns the same with that user as user 0.
        users_at_once: How many users to score against all items in one call.
        by_user: The network computes all items of a user anyway, so pairs are looked up in those scores.
    """

    shares_weights = True

    def __init__(
        self,
        network: Callable[[Any, Query], Scores],
        graph: InteractionGraph,
        encoded: Any = None,
        new_user: Callable[[Any, Tensor], Any] | None = None,
        users_at_once: int | None = None,
        by_user: bool = False,
    ) -> None:
        super().__init__(graph.num_items)
        self.network, self.encoded, self.new_user, self.by_user = network, encoded or graph, new_user, by_user
        self.takes_histories, self.users_at_once = new_user is not None, users_at_once or self.users_at_once
        self.graph = graph
        self._items = torch.arange(graph.num_items, device=graph.device)[None]

    @classmethod
    @torch.no_grad()
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        network, graph, more = load_network(arrays, data)
        new_user = network.new_user if more.pop("takes_histories") else None
        return cls(network, graph, network.encode(graph), new_user, **more)

    def saved_if(self, is_plain: bool) -> Self:
        """For a `network` that is a model which only passes its queries on to one of kgzoo's own networks."""
        self.file = "pairs.safetensors" if is_plain else None
        return self

    def arrays(self) -> dict[str, Array]:
        more = {name: getattr(self, name) for name in ("users_at_once", "by_user", "takes_histories")}
        return network_arrays(self.network.network, self.graph, **more)  # type: ignore[attr-defined]

    def score_items(self, users: Array) -> Tensor:
        return self._score_all(self.encoded, users)

    def score_history(self, items: Array) -> Tensor:
        assert self.new_user is not None
        return self._score_all(self.new_user(self.encoded, self._tensor(items)), [0])

    @torch.no_grad()
    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        if self.by_user or not len(users):
            return super().score_pairs(users, items)
        queries = map(
            Query, *(self._tensor(column).split(_PAIRS_AT_ONCE) for column in (users, items[:, None])), strict=True
        )
        return to_numpy(torch.cat([self.network(self.encoded, query).pairs[:, 0] for query in queries]))

    @torch.no_grad()
    def _score_all(self, encoded: Any, users: Array) -> Tensor:
        queries = (Query(some, self._items, every_item=True) for some in self._tensor(users).split(self.users_at_once))
        blocks = [self.network(encoded, query).pairs for query in queries]
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks)

    def _tensor(self, indices: Array) -> Tensor:
        return torch.as_tensor(indices, device=self._items.device)
