"""Each peer fits a [users, items] matrix, and gives a function from users and their masked items to their lists."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from scipy.linalg import inv
from scipy.sparse import csr_matrix, diags, vstack

K = 20
Lists = Callable[[np.ndarray, csr_matrix], np.ndarray]
_BLOCK, _MOST_EASE_ITEMS = 256, 20_000


def _best(scores_of: Callable[[np.ndarray], np.ndarray]) -> Lists:
    def block(users: np.ndarray, masked: csr_matrix) -> np.ndarray:
        scores = scores_of(users)
        scores[masked[users].nonzero()] = -np.inf
        best = np.argpartition(-scores, K)[:, :K]
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)

    return lambda users, masked: np.concatenate(
        [block(users[start : start + _BLOCK], masked) for start in range(0, len(users), _BLOCK)]
    )


def als(x: csr_matrix, factors: int, regularization: float, alpha: float) -> Lists:
    from implicit.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, use_gpu=False, random_state=0)
    model.fit(x, show_progress=False)
    return lambda users, masked: model.recommend(users, masked[users], K)[0]


def nearest_neighbours(x: csr_matrix, kind: str, neighbours: int) -> Lists:
    from implicit import nearest_neighbours as knn

    model = getattr(knn, f"{kind}Recommender")(K=neighbours, num_threads=1)
    model.fit(x.astype(np.float64), show_progress=False)
    # Its own `recommend` reads the items to mask as the history too.
    return _best(lambda users: (x[users] @ model.similarity).toarray())


def ease(x: csr_matrix, penalty: float) -> Lists:
    gram = (x.T @ x).toarray()
    gram[np.diag_indices_from(gram)] += penalty
    weights = inv(gram, overwrite_a=True, check_finite=False)
    weights = np.ascontiguousarray(weights / -np.diag(weights))
    np.fill_diagonal(weights, 0)
    return _best(lambda users: x[users] @ weights)


def rp3beta(x: csr_matrix, alpha: float, beta: float, neighbours: int) -> Lists:
    of_items, of_users = (np.asarray(x.sum(axis)).ravel().clip(1) for axis in (0, 1))
    out, back = (diags(of_items**-alpha) @ x.T).tocsr(), (diags(of_users**-alpha) @ x @ diags(of_items**-beta)).tocsr()

    def strongest(start: int) -> csr_matrix:
        rows = (out[start : start + _BLOCK] @ back).tocsr()
        for row, (first, last) in enumerate(zip(rows.indptr[:-1], rows.indptr[1:], strict=True)):
            values = rows.data[first:last]
            values[rows.indices[first:last] == start + row] = 0
            if len(values) > neighbours:
                values[np.argpartition(values, -neighbours)[:-neighbours]] = 0
        rows.eliminate_zeros()
        return rows

    weights = vstack([strongest(start) for start in range(0, x.shape[1], _BLOCK)], "csr")
    return _best(lambda users: (x[users] @ weights).toarray())


def _grid(**values: Any) -> list[dict[str, Any]]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def peers_for(items: int) -> dict[str, tuple[Callable[..., Lists], list[dict[str, Any]]]]:
    """Each with the settings that validation chooses among."""
    peers: dict[str, Any] = {
        "implicit's neighbours": (nearest_neighbours, _grid(kind=["Cosine", "BM25", "TFIDF"], neighbours=[20, 100])),
        "implicit's ALS": (als, _grid(factors=[32, 128], regularization=[30.0], alpha=[2.0, 20.0])),
        "SciPy RP3beta": (rp3beta, _grid(alpha=[0.6, 1.0], beta=[0.15, 0.3, 0.6], neighbours=[100])),
    }
    return peers | ({"SciPy EASE": (ease, _grid(penalty=[100, 500, 2500]))} if items <= _MOST_EASE_ITEMS else {})
