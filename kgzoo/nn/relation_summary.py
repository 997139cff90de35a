"""One `KGCNConv` hop for many users at once, exact and without a pass over the edges for each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.kgcn_conv import KGCNConv
from kgzoo.nn.relational_conv import Features
from kgzoo.ops import Adjacency, aggregate, edge_softmax
from kgzoo.ops.pair_scores import Pairs, mixture_scores, mixtures, tanh_scores
from kgzoo.ops.tanh import mix_tanh_dot, suits_kernel

# exp underflows near -87. Within this range of logits, one exp for each (user, relation) serves all targets.
_SAFE_LOGIT_RANGE = 60


class Tile(NamedTuple):
    """Some targets, with one slot for each of their relations and empty slots to make the numbers equal."""

    relations: Tensor
    """[targets, slots]"""
    counts: Tensor
    """[targets, slots]"""
    combined: Tensor
    """[targets, slots, out_channels], the layer's output before σ if the slot had all the attention."""


class RelationSummary:
    """Each target's neighbours, reduced to their mean m[v, r] and their number c[v, r] under each relation.

    An edge's weight depends on the user and the relation alone, so the layer's neighbourhood for the user u is

        n = Σ_r softmax(uᵀr + log c[v, r]) m[v, r]

    A user then costs as much at a hub as at any other node. Gradients flow to the features, the layer and the users.
    It keeps products with the layer's weights, so make a new summary once they have changed.

    Args:
        conv: The layer.
        x: [nodes, in_channels], or a pair for (sources, targets).
        graph: The edges.
        merge: Without it each edge stays a group of its own, which is quicker where targets have few edges.
        own_rows: The rows of `x` that are the targets, in place of a pair.
    """

    def __init__(
        self, conv: KGCNConv, x: Features, graph: PreparedGraph, merge: bool = True, own_rows: Tensor | None = None
    ) -> None:
        if own_rows is not None:
            if not isinstance(x, Tensor):
                raise KgzooError("own_rows picks the targets from x, so x must be one tensor and not a pair.")
            x = x, x.index_select(0, own_rows)
        self._own_among_means = None if merge or conv.lin_source else own_rows
        x_source, self.own, graph = conv.prepare(x, graph, None, conv.num_relations)
        self.conv, self.means, self.groups, self.relations = conv, x_source, graph.adjacency, graph.edge_type
        self.counts = torch.ones_like(self.relations, dtype=torch.promote_types(x_source.dtype, torch.float32))
        self._parts_by_grad_mode: dict[bool, tuple[Tensor, Tensor]] = {}
        if merge:
            merged, counts = graph.groups, graph.groups.adjacency.degrees.to(self.counts.dtype)
            self.means = aggregate(merged.adjacency, None, x_source) / counts[:, None]
            rows = torch.arange(len(counts), device=counts.device)
            self.groups, order = Adjacency.sort(rows, merged.targets, len(rows), len(self.own))
            self.relations, self.counts = merged.relations[order], counts[order]

    def for_pairs(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> Tensor:
        """The layer's output [pairs, out_channels] at `targets[i]` for the user `users[user_rows[i]]`."""
        powers = self._kernel_powers(users, user_rows, targets)
        return self.conv.activate(self._combined(users, powers, user_rows, targets[:, None]))

    def pair_scores(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """uᵀ (the layer's output for u) for u = `users[user_rows[i]]` at each of `targets[i]`, as [rows, n].

        Also each row's sum of squares of those outputs.
        """
        fused = self.fused_scores(users, user_rows, targets)
        return fused or scores_and_squares(partial(self.for_pairs, users), users, user_rows, targets)

    def fused_scores(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor] | None:
        """`pair_scores` by the CPU's kernels, or `None` where they do not apply."""
        applies = self.conv.activation == "tanh" and users.size(1) == self.conv.out_channels
        powers = self._kernel_powers(users, user_rows, targets) if applies else None
        if powers is None:
            return None
        # W is linear, so it goes before the mean or after it, wherever there are fewer rows.
        if self._parts_by_grad_mode or targets.numel() > len(self.means) + len(self.own):
            return mixture_scores(self._pairs(user_rows, targets), powers, *self._parts(), users)
        return tanh_scores(self._combined(users, powers, user_rows, targets), users, user_rows)

    def tiles(self, targets: Tensor, size: int) -> list[Tile]:
        """`targets`, `size` at a time. Padding is least where a tile's targets have equally many relations."""
        empty, grids = self.groups.num_edges, []
        for some in targets.split(size):
            first, last = self.groups.ptr[some, None], self.groups.ptr[some + 1, None]
            slots = first + torch.arange(max(1, int((last - first).max())), device=targets.device)
            grids.append(slots.masked_fill_(slots >= last, empty))
        # One gather for all tiles, since each gather gets a gradient of the whole table's size.
        rows = pad(self.groups.sources, (0, 1), value=len(self.means))[torch.cat([grid.flatten() for grid in grids])]
        means, own = self._parts()
        means, own = pad(means, (0, 0, 0, 1)).index_select(0, rows), own.index_select(0, targets)
        relations, counts, tiles = pad(self.relations, (0, 1)), pad(self.counts, (0, 1)), []
        for grid, tile_own, flat in zip(grids, own.split(size), means.split([g.numel() for g in grids]), strict=True):
            # The weights add up to 1, so each slot can carry the own part. Without edges, an empty slot does.
            tile_counts = counts[grid]
            tile_counts[:, 0].clamp_(min=1)
            tiles.append(Tile(relations[grid], tile_counts, flat.unflatten(0, grid.shape) + tile_own[:, None]))
        return tiles

    def tile_scores(self, users: Tensor, tiles: Sequence[Tile]) -> Tensor:
        """uᵀ (the layer's output for u), as [users, targets of the tiles], in one batched product a tile."""
        logits = self._logits(users).T.contiguous()
        if self.conv.activation == "tanh" and logits.min() > -_SAFE_LOGIT_RANGE:
            powers = logits.exp()
            return torch.cat([mix_tanh_dot(powers, *tile, users) for tile in tiles]).T
        parts = []
        for relations, counts, combined in tiles:
            weights = (embedding(relations, logits) + counts.log()[:, :, None]).softmax(1)
            parts.append((self.conv.activate(weights.mT.to(combined.dtype) @ combined) * users).sum(2))
        return torch.cat(parts).T

    def _combined(self, users: Tensor, powers: Tensor | None, user_rows: Tensor, targets: Tensor) -> Tensor:
        """The layer's output before σ for `targets` [rows, n], as [pairs, width]. With `powers` a kernel mixes."""
        if powers is None:
            ptr, groups = self.groups.edges_into(targets.flatten())
            pairs = Adjacency(ptr, self.groups.sources.index_select(0, groups), len(self.means))
            cells = (
                user_rows.repeat_interleave(targets.size(1)).index_select(0, pairs.targets) * self.conv.num_relations
            )
            cells += self.relations.index_select(0, groups)
            logits = self._logits(users).flatten().index_select(0, cells)
            weights = edge_softmax(pairs, logits + self.counts.index_select(0, groups).log_())
            neighbourhood = aggregate(pairs, weights, self.means).to(self.own.dtype)
        elif self.conv.aggregator == "sum" and self._own_among_means is not None:
            return self.conv.lin(mixtures(self._pairs(user_rows, targets), powers, self.means, self._own_among_means))
        else:
            neighbourhood = mixtures(self._pairs(user_rows, targets), powers, self.means)
        return self.conv.combine(self.own.index_select(0, targets.flatten()), neighbourhood)

    def _pairs(self, user_rows: Tensor, targets: Tensor) -> Pairs:
        return Pairs(self.groups.ptr, self.groups.sources, self.relations, self.counts, user_rows, targets)

    def _kernel_powers(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> Tensor | None:
        """exp of the logits, if the kernels can serve these pairs."""
        if torch.is_autocast_enabled("cpu") or not suits_kernel(
            users, self.means, work=targets.numel() * users.size(1), name="pair_scores"
        ):
            return None
        # The kernels check no index, so torch is left to name a wrong one.
        if len(user_rows) != len(targets) or not (_within(user_rows, len(users)) and _within(targets, len(self.own))):
            return None
        logits = self._logits(users)
        return logits.exp() if logits.min() > -_SAFE_LOGIT_RANGE else None

    def _logits(self, users: Tensor) -> Tensor:
        """[users, relations], with 0 as each user's highest."""
        logits = (users @ self.conv.relation.T).to(self.counts.dtype)
        return logits - logits.detach().amax(1, keepdim=True)

    def _parts(self) -> tuple[Tensor, Tensor]:
        """What each group and each target add to the layer's output before σ."""
        parts, mode = self._parts_by_grad_mode, torch.is_grad_enabled()
        if mode not in parts:
            parts[mode] = self.conv.neighbour_part(self.means), self.conv.own_part(self.own)
        return parts[mode]


def _within(indices: Tensor, count: int) -> bool:
    lowest, highest = indices.aminmax()
    return 0 <= int(lowest) <= int(highest) < count


def scores_and_squares(
    outputs: Callable[[Tensor, Tensor], Tensor], users: Tensor, user_rows: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """`RelationSummary.pair_scores` for any `outputs(user_rows, targets)` that gives a vector for each pair."""
    vectors = outputs(user_rows.repeat_interleave(targets.size(1)), targets.flatten()).unflatten(0, targets.shape)
    return (vectors * users.index_select(0, user_rows)[:, None]).sum(2), vectors.square().sum((1, 2))
