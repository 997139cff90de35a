"""Weights and checkpoints of the run formats 1 and 2, in which a model was its own network."""

import math
from typing import Any

from kgzoo.training.schedule import Schedule

# After the paper's stages, KBGAT's last network scores the tables that it has tuned.
_TUNED = {"network.entity_embeddings.weight": "tables.0", "network.relation_embeddings.weight": "tables.1"}


def renamed(weights: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """`weights` under today's names. They lacked the network's prefix, and a table was a bare parameter."""
    if wanted.keys() <= weights.keys():
        return weights
    new_names = {old: new for new, old in _TUNED.items() if old in weights}
    for name in wanted.keys() - new_names.values():
        bare = name.removeprefix("network.").removeprefix("encoding.")
        new_names[bare if bare in weights else bare.removesuffix(".weight")] = name
    return {new_names.get(name, name): value for name, value in weights.items()}


def add_scheduler(checkpoint: dict[str, Any], schedule: Schedule) -> None:
    """Each epoch set its own learning rate and each stage reset the optimiser, which could have empty groups."""
    saved = checkpoint.get("callbacks", {}).get(schedule.state_key)
    if saved is None or not saved["epoch"]:
        checkpoint["optimizer_states"] = []
        return
    stage, epoch = schedule.stages[min(saved["index"], len(schedule.stages) - 1)], saved["epoch"]
    scale = (1 + math.cos(math.pi * epoch / stage.epochs)) / 2 if stage.lr_decay else 1.0
    for state in checkpoint["optimizer_states"]:
        groups = (group for group in state["param_groups"] if group["params"])
        state["param_groups"] = [group | {"lr": stage.lr * scale * group.get("lr_scale", 1.0)} for group in groups]
    checkpoint["lr_schedulers"] = [{"last_epoch": epoch}]
