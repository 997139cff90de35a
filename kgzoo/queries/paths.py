"""The strongest attention paths between two nodes, found from both ends so that hubs cost little."""

from typing import NamedTuple

import numpy as np

from kgzoo.data.known import Known

_LONGEST_HALF = 2
_EDGES_A_HOP = 2**17


class Path(NamedTuple):
    """`edges[:meeting]` carry messages to the start, in order from it. The others carry them on to the end."""

    weight: float
    edges: tuple[int, ...]
    meeting: int


class _Walks(NamedTuple):
    nodes: np.ndarray
    """[walks, steps + 1], from the node that they explain outwards."""
    edges: np.ndarray
    weights: np.ndarray


class AttentionGraph:
    """Edges with their attention. A relation r below `inverse_from` stands for the triple (source, r, target).

    If there are inverse edges, the second half of the edges mirrors the first.
    A model of `depth` layers reads the edges within that many hops of each end, so a path is two such walks that meet.
    """

    def __init__(
        self,
        sources: np.ndarray,
        targets: np.ndarray,
        relations: np.ndarray,
        weights: np.ndarray,
        inverse_from: int,
        depth: int,
    ) -> None:
        self.sources, self.targets, self.relations, self.weights = sources, targets, relations, weights
        self.inverse_from, self.depth = inverse_from, min(depth, _LONGEST_HALF)
        self._into = Known(targets, np.arange(len(targets)))
        self._size = int(max(sources.max(initial=0), targets.max(initial=0))) + 1
        self.degrees = np.bincount(targets, minlength=self._size)
        self._reverse_weights = np.roll(weights, len(weights) // 2) if (relations >= inverse_from).any() else weights

    def strongest(self, start: int, end: int, count: int) -> list[Path]:
        """Up to `count` paths by falling weight. The best of each sequence of relations comes before any second one."""
        if max(start, end) >= self._size:
            return []
        near, far = self._walks(start), self._walks(end)
        found: list[tuple[int, Path]] = []
        for length in range(1, 2 * self.depth + 1):
            # Either split of an odd length gives the same paths, unless edges lack their inverses.
            for steps in dict.fromkeys([(length + 1) // 2, length // 2]):
                paths = self._joined(near[steps], far[length - steps], count)
                found += paths
                if paths:
                    break
        found.sort(key=lambda entry: (entry[0], -entry[1].weight))
        return sorted((path for _, path in found[:count]), key=lambda path: -path.weight)

    def _walks(self, origin: int) -> list[_Walks]:
        """The walks of each length against the flow of messages. A hop extends the strongest ones within a budget."""
        walks = [_Walks(np.array([[origin]]), np.zeros((1, 0), np.int64), np.ones(1))]
        for _ in range(self.depth):
            nodes, edges, weights = walks[-1]
            degrees = self.degrees[nodes[:, -1]]
            order = np.argsort(-weights / np.sqrt(degrees + 1), kind="stable")
            order = order[: max(1, int(np.searchsorted(degrees[order].cumsum(), _EDGES_A_HOP)))]
            rows, new = self._into.lookup(nodes[order, -1])
            rows = order[rows]
            keep = (self.weights[new] > 0) & (nodes[rows] != self.sources[new, None]).all(1)
            rows, new = rows[keep], new[keep]
            longer = np.column_stack([nodes[rows], self.sources[new]]), np.column_stack([edges[rows], new])
            walks.append(_Walks(*longer, weights[rows] * self.weights[new]))
        return walks

    def _joined(self, near: _Walks, far: _Walks, count: int) -> list[tuple[int, Path]]:
        """The best paths made of one walk from each side, each with its rank among those of the same relations."""
        start, end = near.nodes[:1, :1], far.nodes[:1, :1]
        if not len(start) or not len(end):
            return []
        lefts, rights = self._best_into(near, far, count), self._best_into(far, near, count)
        left, right = Known(far.nodes[rights, -1], rights).lookup(near.nodes[lefts, -1])
        left = lefts[left]
        simple = (near.nodes[left, :-1, None] != far.nodes[right, None, :-1]).all((1, 2))
        left, right = left[simple], right[simple]
        edges = np.column_stack([near.edges[left], far.edges[right, ::-1]])
        weights, steps = near.weights[left] * far.weights[right], near.edges.shape[1]
        if edges.shape[1] % 2 and edges.shape[1] > 1:
            # The middle edge serves both ends, so it counts with the geometric mean of its two directions.
            middle = edges[:, edges.shape[1] // 2]
            weights = weights * np.sqrt(self._reverse_weights[middle] / self.weights[middle])
        kinds = self.relations[edges] @ (2 * self.inverse_from) ** np.arange(edges.shape[1])
        chosen, ranks = _best_of_each(kinds, weights, count)
        top = np.lexsort((-weights[chosen], ranks))[:count]
        return [(int(ranks[i]), Path(float(weights[chosen[i]]), tuple(edges[chosen[i]].tolist()), steps)) for i in top]

    def _best_into(self, walks: _Walks, other: _Walks, count: int) -> np.ndarray:
        """The walks that can meet `other`: of longer ones, only the few strongest into each node."""
        met = np.zeros(self._size, bool)
        met[other.nodes[:, -1]] = True
        rows = np.flatnonzero(met[walks.nodes[:, -1]] & (walks.nodes[:, :-1] != other.nodes[0, 0]).all(1))
        if walks.edges.shape[1] < 2:
            return rows
        return rows[_best_of_each(walks.nodes[rows, -1], walks.weights[rows], count)[0]]


def _best_of_each(groups: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each group's `count` highest weights, and their ranks within the group."""
    order = np.lexsort((-weights, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[ranks < count], ranks[ranks < count]
