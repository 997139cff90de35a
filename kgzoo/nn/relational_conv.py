"""What all layers share: the inputs they accept, and the choice between their two paths."""

import copy
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import SparseTensor

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.lazy_widths import LazyWidths
from kgzoo.ops.dispatch import uncompiled

Features = Tensor | tuple[Tensor, Tensor]
type Edges = Tensor | PreparedGraph | SparseTensor
WithAttention = tuple[Tensor, tuple[Tensor, Tensor]]
Off = Literal[False] | None
SLOPE = 0.2
_HOOKED_STEPS = "propagate", "message", "aggregate", "edge_update"
_STEPS = *_HOOKED_STEPS, "update", "edge_updater"


class RelationalConv(LazyWidths, MessagePassing):
    """A layer over typed edges, with a readable path through `message` and a fused path through `kgzoo.ops`."""

    flow: str
    out_channels: int
    propagate: Callable[..., Tensor]
    edge_updater: Callable[..., Tensor]

    def __init__(self, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "sum")
        if kwargs["aggr"] not in ("sum", "add"):
            raise KgzooError(f"{type(self).__name__} sums its weighted messages, so aggr cannot be {kwargs['aggr']!r}.")
        super().__init__(node_dim=0, **kwargs)
        # Layers turn the edges round in `prepare`, so that both paths see one direction.
        self.reverse_edges, self.flow = self.flow == "target_to_source", "source_to_target"
        self.fuse = True
        layer = next(kind for kind in type(self).__mro__ if "_build" in vars(kind))
        self._overrides_a_step = any(getattr(type(self), step) is not getattr(layer, step) for step in _STEPS)
        # PyG does not list a layer's hooks, but the handle of one leads to all of its kind.
        self._step_hooks = []
        for name in (f"register_{step}_forward_{kind}" for step in _HOOKED_STEPS for kind in ("pre_hook", "hook")):
            with getattr(self, name)(None) as handle:
                self._step_hooks.append(handle.hooks_dict_ref())

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keep PyG's plain `propagate`, which no public switch does. Its compiled one leaves temporary files."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self.inspector)] = self.inspector  # It only describes the class, and is slow to copy.
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(nn.Module.__getstate__(self), memo))
        return twin

    @property
    def is_customised(self) -> bool:
        """Whether an explainer, a hook or an overridden method needs PyG's own steps."""
        overridden = self._overrides_a_step or any(step in self.__dict__ for step in _STEPS)
        return bool(self.explain) or overridden or any(self._step_hooks)

    @property
    def takes_readable_path(self) -> bool:
        return not self.fuse or self.is_customised

    @uncompiled
    def prepare(
        self, x: Features, edges: Edges, edge_type: Tensor | None, num_relations: int | None
    ) -> tuple[Tensor, Tensor, PreparedGraph]:
        """Check the inputs, and return the sources' features, the targets' features and the sorted graph."""
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        self._check_features(x_source, x_target)
        if self.reverse_edges:
            if not isinstance(edges, Tensor):
                raise KgzooError("flow='target_to_source' needs a plain edge_index. Turn the graph round instead.")
            x_source, x_target, edges = x_target, x_source, edges.flip(0)
        size = (len(x_source), len(x_target))
        if isinstance(edges, SparseTensor):
            targets, sources, values = edges.coo()
            edges, edge_type = torch.stack([sources, targets]), values if edge_type is None else edge_type
        if not isinstance(edges, PreparedGraph):
            if edge_type is None:
                raise KgzooError("edge_type is missing. Give the relation of each edge, or pass a PreparedGraph.")
            return x_source, x_target, PreparedGraph(edges, edge_type, size, num_relations)
        if edges.size != size:
            raise KgzooError(f"The graph was prepared for {edges.size} source and target nodes, but x has {size}.")
        if num_relations is not None and edges.num_relations > num_relations:
            raise KgzooError(f"The graph has {edges.num_relations} relations, but the layer has {num_relations}.")
        return x_source, x_target, edges

    def _by_flow(self, first: int, second: int) -> tuple[int, int]:
        """Turn widths in the order of `x` into those of (sources, targets), or back."""
        return (second, first) if self.reverse_edges else (first, second)

    def _readable(self, graph: PreparedGraph, **inputs: Any) -> tuple[Tensor, Tensor]:
        """PyG's own steps, on the edges in input order. Returns the summed messages and the sorted edges' weights."""
        edges, inputs["edge_type"] = graph.edge_index, graph.in_input_order(graph.edge_type)
        alpha = self.edge_updater(edges, **inputs)
        return self.propagate(edges, alpha=alpha, **inputs), alpha.index_select(0, graph.order)

    def _with_attention(self, out: Tensor, graph: PreparedGraph, alpha: Tensor) -> WithAttention:
        return out, (graph.edge_index.flip(0) if self.reverse_edges else graph.edge_index, graph.in_input_order(alpha))
