"""Holding out triples of a graph, with all those between two entities together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from kgzoo.data.indexing.numbering import row_keys
from kgzoo.data.indexing.splitting import TRAIN, Plan
from kgzoo.data.options import DataOptions
from kgzoo.data.row_blocks import blocks

LARGE, HELD_OUT_OF_LARGE = 1_000_000, 10_000
"""Past so many triples a split takes so many by default. More would cost hours and tell no more."""
_CHOICE = 4
_ENDS, _RELATION = ["head", "tail"], ["relation"]


def hold_out_pairs(rows: pd.DataFrame, plan: Plan, options: DataOptions, targets: np.ndarray | None) -> np.ndarray:
    """Each row's split.

    A triple's reverse, inverse or synonym in train would give it away, so whole pairs of entities are split. With
    `targets`, those are only the pairs that one of these relations joins.
    """
    parts, random = rows["part"].to_numpy().copy(), np.random.default_rng(options.split_seed)
    chosen, share = parts == TRAIN, 1.0
    counted = chosen if targets is None else chosen & rows["relation"].isin(targets).to_numpy()
    if (count := int(counted.sum())) > LARGE:
        given = zip((plan.valid, plan.test), (options.valid_fraction, options.test_fraction), strict=True)
        valid, test = (HELD_OUT_OF_LARGE / count if usual and own is None else usual for usual, own in given)
        plan, share = replace(plan, valid=valid, test=test), _CHOICE * (valid + test)
    if chosen.sum() > LARGE and (share < 0.5 or targets is not None):
        # Only a sample of the pairs is put in order. What the other rows keep in train needs no care.
        chosen = chosen & _sampled_pairs(rows, counted, share, random)
    is_kept = (parts == TRAIN) & ~chosen & rows["true"].to_numpy()
    some, scale = rows[chosen], count / max(1, int((counted & chosen).sum()))
    # Only a true triple keeps an id in train, so the ids of false ones are blanked too.
    covered = [
        np.where(some[["true"]].to_numpy() & ~_occur(rows, ids, is_kept)[some[ids].to_numpy()], some[ids], -1)
        for ids in (_ENDS, _RELATION)
    ]
    scaled = replace(plan, valid=plan.valid * scale, test=plan.test * scale)
    parts[chosen] = _split(some, scaled, covered, random, targets)
    return parts


def _split(
    rows: pd.DataFrame, plan: Plan, covered: list[np.ndarray], random: np.random.Generator, targets: np.ndarray | None
) -> np.ndarray:
    pairs, distinct = pd.factorize(row_keys(np.sort(rows[_ENDS], axis=1)))
    rank = np.argsort(random.permutation(len(distinct)))
    if targets is None:
        return plan.hold_out_rows(np.argsort(rank[pairs], kind="stable"), covered, pairs)
    is_target = rows["relation"].isin(targets).to_numpy()
    rank[np.unique(pairs[is_target])] += len(rank)  # The last rows are held out.
    return plan.hold_out_rows(np.argsort(rank[pairs], kind="stable"), covered, pairs, counted=is_target)


def _sampled_pairs(rows: pd.DataFrame, counted: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Whether each row's pair is in a sample of the counted rows' pairs. A pair with many rows is no likelier."""

    def hashes() -> Iterator[np.ndarray]:
        for heads, tails in zip(*(blocks(rows[end].to_numpy()) for end in _ENDS), strict=True):
            yield pd.util.hash_array(
                (np.minimum(heads, tails).astype(np.int64) << 32 | np.maximum(heads, tails)) ^ salt
            )

    salt = random.integers(2**62)
    drawn = [keys[marked & (keys < share * 2.0**64)] for keys, marked in zip(hashes(), blocks(counted), strict=True)]
    wanted = pd.Index(pd.unique(np.concatenate(drawn)))
    return np.concatenate([wanted.get_indexer(keys) >= 0 for keys in hashes()])


def _occur(rows: pd.DataFrame, columns: list[str], where: np.ndarray) -> np.ndarray:
    """For each id of these columns, whether a marked row has it."""
    found = np.zeros(max(int(rows[column].max()) for column in columns) + 1, bool)
    for column in columns:
        for ids, marked in zip(blocks(rows[column].to_numpy()), blocks(where), strict=True):
            found[ids[marked]] = True
    return found
