"""TransR, and the attention that KGAT derives from it."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor, nn

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.indices import as_indices, index_bound
from kgzoo.ops import edge_dot
from kgzoo.ops.adjacency import inverse_permutation
from kgzoo.ops.dense import block_rows
from kgzoo.ops.dispatch import find_kernel, fits_vectors, uncompiled


class TransR(nn.Module):
    """TransR from Lin et al., "Learning Entity and Relation Embeddings for Knowledge Graph Completion" (AAAI 2015).

        g(h, r, t) = ‖W_r e_h + e_r − W_r e_t‖²

    It owns the relations' parameters and no entity table. No W_r is ever copied for each row.

    Args:
        channels: Width of the entity embeddings.
        num_relations: Number of relations.
        relation_channels: Width of the relation space. By default `channels`.
        shared_projection: Use one W for all relations.
    """

    def __init__(
        self, channels: int, num_relations: int, relation_channels: int | None = None, shared_projection: bool = False
    ) -> None:
        super().__init__()
        width = relation_channels or channels
        self.projection = nn.Parameter(torch.empty(1 if shared_projection else num_relations, width, channels))
        self.relation = nn.Parameter(torch.empty(num_relations, width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (6 / (self.projection.size(1) + self.projection.size(2))) ** 0.5
        nn.init.uniform_(self.projection, -bound, bound)
        nn.init.xavier_uniform_(self.relation)

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The distance g, lower for a likelier triple. head, tail: [triples, ..., channels]; relation: [triples]."""
        difference = self.project(head - tail, relation)
        translation = self.relation.index_select(0, relation)[:, *[None] * (difference.dim() - 2)]
        return (difference + translation).square().sum(-1)

    def loss(self, head: Tensor, relation: Tensor, tail: Tensor, false_tail: Tensor) -> Tensor:
        """−log σ(g(h, r, t′) − g(h, r, t)) for each triple."""
        true, false = self(head[:, None], relation, torch.stack([tail, false_tail], 1)).unbind(1)
        return nn.functional.softplus(true - false)

    def mean_loss(self, x: Tensor, ends: Tensor, relation: Tensor) -> Tensor:
        """The mean of `loss`. Each row of `ends` holds where a head, its tail and a false tail lie in the table `x`."""
        self._check_table("x", x, len(x))
        ends, relation = as_indices("ends", ends), as_indices("relation", relation)
        if relation.dim() != 1 or ends.shape != (len(relation), 3):
            shapes = f"{list(ends.shape)} and {list(relation.shape)}"
            raise KgzooError(f"ends and relation must have the shapes [triples, 3] and [triples], not {shapes}.")
        if kernel := self._kernel("transr_loss", x):
            index_bound("ends", ends, len(x), "rows of x")
            index_bound("relation", relation, len(self.relation), "relations")
            return kernel.mean_loss(x, ends, relation, self._projection_of_each(), self.relation)
        head, tail, false_tail = x.index_select(0, ends.T.flatten()).chunk(3)
        return self.loss(head, relation, tail, false_tail).mean()

    def _kernel(self, name: str, *tables: Tensor) -> ModuleType | None:
        tensors = *tables, self.projection.mT
        return find_kernel(name, tables[0].numel(), *tensors) if fits_vectors(*tensors) else None

    def _check_table(self, name: str, x: Tensor, rows: int) -> None:
        if x.shape != (rows, self.projection.size(2)):
            raise KgzooError(f"{name} must have the shape {[rows, self.projection.size(2)]}, not {list(x.shape)}.")

    def _projection_of_each(self) -> Tensor:
        return self.projection.expand(len(self.relation), -1, -1)

    @uncompiled
    def project(self, x: Tensor, relation: Tensor) -> Tensor:
        """W_r x for each row, in one matrix product a relation."""
        if len(self.projection) == 1 or not len(relation):
            return nn.functional.linear(x, self.projection[0])
        ordered, order = relation.sort(stable=True)
        weights = self.projection.unbind()
        parts = [nn.functional.linear(rows, weights[r]) for r, rows in _runs(ordered, x.index_select(0, order))]
        return torch.cat(parts).index_select(0, inverse_permutation(order))

    @uncompiled
    def attention_logits(self, x_source: Tensor, x_target: Tensor, graph: PreparedGraph) -> Tensor:
        """(W_r e_t)ᵀ tanh(W_r e_h + e_r) for each sorted edge, where h is its target and t its source.

        That equals e_tᵀ q with q = W_rᵀ tanh(W_r e_h + e_r), which is computed once for each distinct (h, r).
        """
        self._check_table("x_source", x_source, graph.size[0])
        self._check_table("x_target", x_target, graph.size[1])
        if graph.num_relations > len(self.relation):
            raise KgzooError(f"The graph has {graph.num_relations} relations, but TransR has {len(self.relation)}.")
        groups, pairs = graph.groups, graph.groups.adjacency
        if not pairs.num_edges:
            return x_source[:0, 0]
        if not torch.is_grad_enabled() and (kernel := self._kernel("transr_attention", x_target, x_source)):
            parts = x_target, x_source, self._projection_of_each(), self.relation
            by_pair = kernel.attention_logits(pairs, groups.targets, groups.relations, *parts)
            return by_pair.index_select(0, groups.positions)
        # tanh(z) = 2 σ(2z) − 1, and a sigmoid takes a quarter of the time. The constants go into the two products.
        doubled = 2 * self._projection_of_each()
        maps = list(zip(doubled.unbind(), (2 * self.relation).unbind(), (doubled.sum(1) / -2).unbind(), strict=True))
        # With gradients in one piece, since each piece would get a node-sized gradient of its own.
        step, logits = pairs.num_targets if torch.is_grad_enabled() else 8 * block_rows(x_target), []
        for start in range(0, pairs.num_targets, step):
            heads, queries = x_target.index_select(0, groups.targets[start : start + step]), []
            for relation, rows in _runs(groups.relations[start : start + step], heads):
                weight, translation, shift = maps[relation]
                queries.append(torch.addmm(shift, torch.addmm(translation, rows, weight.T).sigmoid_(), weight))
            query = queries[0] if len(queries) == 1 else torch.cat(queries)
            logits.append(edge_dot(pairs.rows(start, start + step), query, x_source))
        return torch.cat(logits).index_select(0, groups.positions)


def _runs(sorted_relations: Tensor, rows: Tensor) -> Iterator[tuple[int, Tensor]]:
    present, counts = sorted_relations.unique_consecutive(return_counts=True)
    return zip(present.tolist(), rows.split(counts.tolist()), strict=True)
