"""A recommender's network with its graph, to and from a file, so that a query needs no LightningModule."""

import json
from dataclasses import fields
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kgzoo.nn.networks import InteractionGraph
from kgzoo.predictors.base import Array

_MODULES = {"KGATNetwork": "kgat", "KGCNNetwork": "kgcn", "RippleNetwork": "ripplenet"}
_GRAPH, _WEIGHTS = "graph.", "network."


def network_arrays(network: Any, graph: InteractionGraph, **more: Any) -> dict[str, Array]:
    """The weights are the model's, and the interactions the data's, so neither is among them."""
    parts = {each.name: getattr(graph, each.name) for each in fields(graph) if each.name != "interactions"}
    sizes = {name: value for name, value in parts.items() if isinstance(value, int)}
    about = json.dumps({"class": type(network).__name__, "settings": network.settings, "sizes": sizes, "more": more})
    tensors = {_GRAPH + name: value for name, value in parts.items() if isinstance(value, Tensor)}
    return tensors | {"about": np.frombuffer(about.encode(), np.uint8)}


def load_network(arrays: dict[str, np.ndarray], data: Any) -> tuple[Any, InteractionGraph, dict[str, Any]]:
    about = json.loads(arrays.pop("about").tobytes())
    graph = InteractionGraph(interactions=torch.tensor(data.splits.train), **_under(_GRAPH, arrays), **about["sizes"])
    kind = getattr(import_module(f"kgzoo.nn.networks.{_MODULES[about['class']]}"), about["class"])
    with torch.random.fork_rng(devices=[]):
        network: nn.Module = kind(graph, **about["settings"])
    network.load_state_dict(_under(_WEIGHTS, arrays))
    return network.eval(), graph, about["more"]


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {
        name.removeprefix(prefix): torch.from_numpy(each) for name, each in arrays.items() if name.startswith(prefix)
    }
