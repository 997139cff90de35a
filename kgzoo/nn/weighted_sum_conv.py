"""What the layers of KGAT and KGCN share: a node is combined with a weighted sum of its neighbours."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.relational_conv import RelationalConv


class WeightedSumConv(RelationalConv):
    """With a pair of widths, `lin_source` first maps the sources to the targets' width, so that the two can add up."""

    lin: nn.Linear
    aggregator: str
    num_relations: int | None

    def prepare(self, *inputs: Any) -> tuple[Tensor, Tensor, PreparedGraph]:
        x_source, x_target, graph = super().prepare(*inputs)
        return x_source if self.lin_source is None else self.lin_source(x_source), x_target, graph

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return alpha[:, None] * x_j

    @property
    def _joined_vectors(self) -> int:
        return 2 if self.aggregator in ("graphsage", "concat") else 1

    def _build_lin_source(self, *widths: int) -> int:
        """Returns the targets' width."""
        source, target = self._by_flow(*widths)
        self.lin_source = None if isinstance(self.in_channels, int) else nn.Linear(source, target, bias=False)
        return target

    def _initialise_linear(self, *others: nn.Linear | None) -> None:
        for lin in filter(None, (self.lin_source, self.lin, *others)):
            nn.init.xavier_uniform_(lin.weight)
            if lin.bias is not None:
                nn.init.zeros_(lin.bias)

    def _saved_widths(self, columns: Callable[[str], int]) -> tuple[int, int]:
        target = columns("lin.weight") // self._joined_vectors
        return self._by_flow(target if self.lin_source is None else columns("lin_source.weight"), target)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, num_relations={self.num_relations})"
