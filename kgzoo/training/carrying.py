"""Carrying a model's weights over to other data, by id."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kgzoo.nn.networks.tables import Kind, count_of


@torch.no_grad()
def carry_weights(old: Any, new: Any) -> None:
    """Copy each row of a table to where `new` has the same id, and all other weights whose shape is the same."""
    before = old.state_dict()
    for name, weights in new.state_dict().items():
        kinds = getattr(new.get_submodule(name.rpartition(".")[0]), "kinds", ())
        old_ids, new_ids = _row_ids(old, kinds), _row_ids(new, kinds)
        if kinds and (len(before[name]), len(weights)) == (len(old_ids), len(new_ids)):
            row_of = {id_: row for row, id_ in enumerate(old_ids)}
            rows = np.array([row_of.get(id_, -1) for id_ in new_ids])
            weights[rows >= 0] = before[name][rows[rows >= 0]]
        elif weights.shape == before[name].shape:
            weights.copy_(before[name])


def _row_ids(model: Any, kinds: Sequence[Kind]) -> list[tuple[str, str]]:
    data, ids = model.data, []
    for kind in kinds:
        if kind == "entities" and model.kind == "recommendation":
            others = data.entities.ids_at(model.graph.entities[len(data.items) :].numpy(force=True))
            ids += [("items", item) for item in data.items] + [(kind, entity) for entity in others]
        elif kind.endswith("interaction"):
            ids.append((kind, ""))
        elif count_of(model.graph, [kind]):
            ids += [(kind, id_) for id_ in getattr(data, kind.removeprefix("inverse ")) or ()]
    return ids
