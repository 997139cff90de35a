"""One `KGCNConv` hop for many users at once, exact and without a pass over the edges for each."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kgzoo.errors import KgzooError
from kgzoo.nn.graph import PreparedGraph
from kgzoo.nn.indices import as_indices, index_bound
from kgzoo.nn.kgcn_conv import KGCNConv
from kgzoo.nn.propagation import is_unchanged
from kgzoo.nn.relational_conv import Features
from kgzoo.ops import Adjacency, aggregate
from kgzoo.ops.mixture import Mixture, mix, mixture_scores
from kgzoo.ops.tanh import tanh


class RelationSummary:
    """Each target's neighbours, reduced to their mean m[v, r] and their number c[v, r] under each relation.

    An edge's weight depends on the user and the relation alone, so the layer's neighbourhood for the user u is

        n = Σ_r softmax(uᵀr + log c[v, r]) m[v, r]

    A user then costs as much at a hub as at any other node. Gradients flow to the features, the layer and the users.
    It keeps products with the layer's weights, so make a new summary once they have changed.

    Args:
        conv: The layer. It is never called, so one with a hook or an overridden method is refused.
        x: [nodes, in_channels], or a pair for (sources, targets).
        graph: The edges.
        merge: Without it each edge stays a group of its own, which is quicker where targets have few edges.
        own_rows: The rows of `x` that are the targets, in place of a pair.
    """

    def __init__(
        self, conv: KGCNConv, x: Features, graph: PreparedGraph, merge: bool = True, own_rows: Tensor | None = None
    ) -> None:
        if not is_unchanged(conv, KGCNConv):
            raise KgzooError(
                "A RelationSummary would bypass this layer's hooks, overridden methods or explainer. "
                "Call the layer for each user instead."
            )
        if own_rows is not None:
            if not isinstance(x, Tensor):
                raise KgzooError("own_rows picks the targets from x, so x must be one tensor and not a pair.")
            # Where the targets are among the sources under the same W, their own features give only a shape.
            shares_values = not merge and conv.aggregator == "sum" and conv.lin_source is None
            x = x, x[:1].expand(len(own_rows), -1) if shares_values else x.index_select(0, own_rows)
        means, own, graph = conv.prepare(x, graph, None, conv.num_relations)
        self.conv, self.groups, relations = conv, graph.adjacency, graph.edge_type
        counts = torch.ones_like(relations, dtype=torch.promote_types(means.dtype, torch.float32))
        if merge:
            merged, counts = graph.groups, graph.groups.adjacency.degrees.to(counts.dtype)
            means = aggregate(merged.adjacency, None, means) / counts[:, None]
            rows = torch.arange(len(counts), device=counts.device)
            self.groups, order = Adjacency.sort(rows, merged.targets, len(rows), len(own))
            relations, counts = merged.relations[order], counts[order]
        # W is linear, so it is applied before the mean, and once for all users.
        values = conv.neighbour_part(means)
        if own_rows is None or not shares_values:
            own = conv.own_part(own)
        else:
            # A sparse gradient spares a table of zeros.
            own = embedding(own_rows, values, sparse=True).add_(0 if conv.lin.bias is None else conv.lin.bias)
        self._mixture = Mixture(self.groups, relations, counts, values, own)
        self._activate = tanh if conv.activation == "tanh" else conv.activate

    def for_pairs(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> Tensor:
        """The layer's output [pairs, out_channels] at `targets[i]` for the user `users[user_rows[i]]`."""
        return self._activate(mix(self._mixture, self._logits(users), *self._checked(users, user_rows, targets)))

    def pair_scores(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """uᵀ (the layer's output for u) for u = `users[user_rows[i]]` at each of `targets[i]`, as [rows, n].

        Also each row's sum of squares of those outputs. Memory stays bounded, with gradients too.
        """
        return self._scores(users, *self._checked(users, user_rows, targets))

    def all_scores(self, users: Tensor) -> Tensor:
        """uᵀ (the layer's output for u), as [users, targets]."""
        return self._scores_at(users, torch.arange(self.groups.num_targets, device=users.device))

    def tiles(self, targets: Tensor, size: int) -> list[Tensor]:
        """`targets`, `size` at a time, for `tile_scores`."""
        return list(targets.split(size))

    def tile_scores(self, users: Tensor, tiles: Sequence[Tensor]) -> Tensor:
        """`all_scores` at the targets of these tiles alone."""
        targets = as_indices("targets", torch.cat(list(tiles)))
        index_bound("targets", targets, self.groups.num_targets, "targets")
        return self._scores_at(users, targets)

    def _scores_at(self, users: Tensor, targets: Tensor) -> Tensor:
        return self._scores(users, torch.arange(len(users), device=users.device), targets.expand(len(users), -1))[0]

    def _scores(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return mixture_scores(self._mixture, self._logits(users), self._activate, users, user_rows, targets)

    def _checked(self, users: Tensor, user_rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        user_rows, targets = as_indices("user_rows", user_rows), as_indices("targets", targets)
        if user_rows.shape != targets.shape[:1]:
            raise KgzooError(f"user_rows must have the shape {[len(targets)]}, not {list(user_rows.shape)}.")
        index_bound("user_rows", user_rows, len(users), "users")
        index_bound("targets", targets, self.groups.num_targets, "targets")
        return user_rows, targets

    def _logits(self, users: Tensor) -> Tensor:
        """[users, relations], with 0 as each user's highest."""
        logits = (users @ self.conv.relation.T).to(self._mixture.counts.dtype)
        return logits - logits.detach().amax(1, keepdim=True)
