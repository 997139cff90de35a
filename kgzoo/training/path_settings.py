"""How a path predictor is trained, and the defaults that follow from its graph."""

import math
from dataclasses import dataclass, fields
from typing import Any

import torch

from kgzoo.checks import require_not_negative, require_positive, require_share
from kgzoo.data.dataset import TripleData
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.nn.networks import Graph
from kgzoo.training.link import LinkSettings
from kgzoo.training.paths import pair_keys, sharing_pairs

_FEW_ENTITIES, _SPARSE = 4096, 5
_NODES_A_QUERY = 4096


@dataclass(frozen=True)
class PathSettings:
    """How the paths are trained.

    Args:
        epochs: The most epochs to train.
        queries: Training queries in an epoch. By default 0.3 a triple, within 6,000 and 32,768, and at most 2 a triple.
        batch_size: Queries a step, over all processes. By default 32 for each, and at most 128.
        lr: Adam's learning rate.
        lr_decay: Lower the rate along half a cosine.
        weight_decay: AdamW's decoupled weight decay.
        edge_dropout: Training queries meet graphs that lack up to this share of the triples. By default 0.1 for each
            pass over the triples after the third, and at most 0.4.
        hide_pairs: The share of training queries that lose every triple between their two entities, and not only their
            own. By default it makes them as often joined as the validation triples are.
        patience: Validations without a gain that stop training.
        check_every: Epochs between validations. By default a fifth of `epochs`.
    """

    epochs: int = 10
    queries: int | None = None
    batch_size: int | None = None
    lr: float = 0.005
    lr_decay: bool = True
    weight_decay: float = 0.0
    edge_dropout: float | None = None
    hide_pairs: float | None = None
    patience: int = 5
    check_every: int | None = None

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, queries=self.queries, batch_size=self.batch_size, lr=self.lr)
        require_positive(patience=self.patience, check_every=self.check_every)
        require_not_negative(weight_decay=self.weight_decay)
        require_share(edge_dropout=self.edge_dropout or 0)
        if self.hide_pairs is not None and not 0 <= self.hide_pairs <= 1:
            raise KgzooError(f"hide_pairs must be from 0 to 1, not {self.hide_pairs}.")

    @property
    def betas(self) -> tuple[float, float]:
        return 0.9, 0.99

    def queries_for(self, triples: int) -> int:
        return self.queries or min(2 * triples, max(6000, round(0.3 * triples)), 2**15)

    def edge_dropout_for(self, triples: int) -> float:
        passes = self.epochs * self.queries_for(triples) / (2 * triples)
        return min(max(0.1 * (passes - 3), 0), 0.4) if self.edge_dropout is None else self.edge_dropout


def usual_layers(graph: Graph) -> int:
    """One more than the steps in which a walk could reach all entities, at the degree that it typically meets."""
    degrees = sum(torch.bincount(ends, minlength=graph.num_entities) for ends in graph.triples.T[::2])
    degrees = torch.as_tensor(degrees).clamp(min=1).double()
    growth = float((degrees * degrees.log()).sum() / degrees.sum())
    return min(max(round(math.log(graph.num_entities) / max(growth, 0.1)) + 1, 3), 6)


def usual_nodes(graph: Graph, layers: int) -> int:
    """A wide frontier gains more than long paths or long training do, until it covers much of the graph."""
    return max(1, min(_NODES_A_QUERY // layers, max(256, graph.num_entities // 8)))


def pair_hiding(data: TripleData) -> float:
    """How much less often train joins a validation triple's entities than it joins a training triple's a second time.

    kgzoo's own splits never join them, which says nothing about the facts that are really missing. Those get a half.
    """
    if data.holds_out_pairs:
        return 0.5
    size, whole = len(data.entities), torch.as_tensor(data.splits.train)
    own, held_out = (data.of_targets(rows) for rows in data.splits[:2])
    train, valid = (
        torch.tensor(rows[(rows[:, ::2] < size).all(1)]) for rows in (own[:: 1 + len(own) // 2**20], held_out)
    )
    pairs, counts = pair_keys(whole[sharing_pairs(whole, torch.cat([train, valid]), size)], size).unique(
        return_counts=True
    )
    expected = float(torch.isin(pair_keys(train, size), pairs[counts > 1]).double().mean()) * len(valid)
    missing = expected - int(torch.isin(pair_keys(valid, size), pairs).sum())
    return missing / expected if missing > 3 * math.sqrt(expected) else 0.0  # Less could be chance.


def embedding_settings(graph: Graph | None, given: dict[str, Any] | None) -> LinkSettings:
    """ComplEx's settings for a graph of this size and density, under the `given` ones."""
    kinds = {each.name: each.type for each in fields(LinkSettings) if each.name != "inverse_relations"}
    for name, value in (given or {}).items():
        if name not in kinds:
            raise unknown_name("setting of embedding_training", name, list(kinds))
        if name != "loss" and not isinstance(value, int | kinds[name]):
            raise KgzooError(f"embedding_training's {name} cannot be {value!r}. See `kgzoo fit --model.help ComplEx`.")
    usual: dict[str, Any] = {"n3": 0.02, "weight_decay": 0.0, "relation_lr": 1.0}
    if graph is not None and graph.num_entities > _FEW_ENTITIES:
        usual = {"n3": 0.05, "pool": 256, "beta2": 0.9, "epochs": 20}
        if len(graph.triples) < _SPARSE * graph.num_entities:
            usual |= {"members": 4, "walks": 2, "relation_loss": 0.1, "lr": 0.11, "weight_decay": 0.15}
            usual |= {"n3": 0.06, "pool": 512}
        else:
            usual |= {"relation_loss": 3.0, "predict_inverses": True, "lr": 0.05, "weight_decay": 0.02}
            usual |= {"relation_lr": 1.0, "batch_size": min(4096, len(graph.triples) // 10)}
    return LinkSettings(**usual | (given or {}))
