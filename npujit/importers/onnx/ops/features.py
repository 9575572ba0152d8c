"""The rules for classical machine learning on numbers: features, n-grams and ensembles of trees."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.registry import op
from npujit.importers.values import static
from npujit.runtime.base.dtypes import FLOAT32, INT32, NDArray
from npujit.runtime.base.errors import ModelError, UnsupportedError
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_DOMAIN = "ai.onnx.ml"
# A tree's node compares a feature with its split by one of these, or else looks it up in a set.
_COMPARISONS = (operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne)
_IS_MEMBER = len(_COMPARISONS)
_AVERAGE, _SUM, _MINIMUM, _MAXIMUM = range(4)
_TRANSFORMS = (lambda x: x, nn.softmax, nn.sigmoid)


@op(f"{_DOMAIN}.Binarizer")
def binarise(x: Tensor, *, threshold: float) -> Tensor:
    return (x > threshold).astype(x.dtype)


@op(f"{_DOMAIN}.ArrayFeatureExtractor")
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    return xp.take(x[None] if x.ndim == 1 else x, indices.reshape(-1), -1)


@op("TfIdfVectorizer")
def count_n_grams(
    x: Tensor,
    *,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Tensor:
    """The pool has all 1-grams, then all 2-grams, and so on. `ngram_counts` has their starts."""
    choice("TfIdfVectorizer", "mode", mode, ["TF", "IDF", "TFIDF"])
    pools = np.split(np.array(pool_int64s, np.int64), ngram_counts[1:])
    counts = []
    for length, pool in enumerate(pools, 1):
        grams = pool.reshape(-1, length)
        count = xp.zeros((*x.shape[:-1], len(grams)), INT32)
        if min_gram_length <= length <= max_gram_length:
            widest_step = min(max_skip_count + 1, x.shape[-1]) if length > 1 else 1
            count = sum((_occurrences(x, grams, n + 1) for n in range(widest_step)), count)
        counts.append(count)
    scores = xp.concatenate(counts, -1).astype(FLOAT32)
    if mode == "IDF":
        scores = xp.minimum(scores, 1)
    if mode != "TF" and weights:
        scores = scores * np.array(weights, FLOAT32)
    empty = xp.zeros((*x.shape[:-1], max(ngram_indexes) + 1), FLOAT32)
    y: Tensor = empty.at[..., np.array(ngram_indexes)].add(scores)
    return y


def _occurrences(x: Tensor, grams: NDArray, step: int) -> Tensor:
    starts = max(x.shape[-1] - (grams.shape[1] - 1) * step, 0)
    matches: Any = True
    for place, tokens in enumerate(grams.T):
        matches = matches & (x[..., place * step : place * step + starts, None] == tokens)
    return xp.sum(matches, -2, INT32)


@op(f"{_DOMAIN}.TreeEnsemble")
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int,
    aggregate_function: int,
    post_transform: int,
    leaf_targetids: list[int],
    leaf_weights: Any,
    **trees: Any,
) -> Tensor:
    choice("TreeEnsemble", "aggregate_function", aggregate_function, [*range(4)])
    if post_transform not in range(len(_TRANSFORMS)):
        raise UnsupportedError("Its post_transform must be NONE, SOFTMAX or LOGISTIC.")
    leaves = _leaves(x, **trees)
    votes = xp.take(static(leaf_weights), leaves).astype(x.dtype)[..., None]
    is_for_target = xp.take(np.array(leaf_targetids), leaves)[..., None] == xp.arange(n_targets)
    if aggregate_function in (_AVERAGE, _SUM):
        scores = xp.sum(xp.where(is_for_target, votes, 0), 1)
        scores = scores / leaves.shape[1] if aggregate_function == _AVERAGE else scores
    else:
        sign = 1 if aggregate_function == _MAXIMUM else -1
        best = sign * xp.max(xp.where(is_for_target, sign * votes, -np.inf), 1)
        scores = xp.where(xp.any(is_for_target, 1), best, 0)
    y: Tensor = _TRANSFORMS[post_transform](scores)
    return y


def _leaves(
    x: Tensor,
    *,
    tree_roots: list[int],
    nodes_featureids: list[int],
    nodes_modes: Any,
    nodes_splits: Any,
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    nodes_missing_value_tracks_true: list[int] | None = None,
    membership_values: Any = None,
    nodes_hitrates: Any = None,  # These are hints for a runtime's speed.
) -> Tensor:
    """Walks all trees at once, and returns the leaf that each sample reaches in each."""
    from npujit import lax

    # The leaf with the number n is at the place ~n, which is negative.
    places = np.array([nodes_falsenodeids, nodes_truenodeids]).T
    children = np.where(np.array([nodes_falseleafs, nodes_trueleafs]).T, ~places, places)
    modes, splits = static(nodes_modes), static(nodes_splits)
    nan_goes_true = np.array(nodes_missing_value_tracks_true or [0] * len(modes), bool)

    def descend(_: Tensor, place: Tensor) -> Tensor:
        node = xp.maximum(place, 0)
        value = xp.take_along_axis(x, xp.take(np.array(nodes_featureids), node), 1)
        is_true = xp.zeros(node.shape, bool)
        for mode in np.unique(modes).tolist():
            if mode == _IS_MEMBER:
                members = xp.take(_sets(modes, static(membership_values)), node, 0)
                holds = xp.any(value[..., None] == members, -1)
            else:
                holds = _COMPARISONS[mode](value, xp.take(splits, node))
            is_true = xp.where(xp.take(modes, node) == mode, holds, is_true)
        is_true = xp.where(xp.isnan(value), xp.take(nan_goes_true, node), is_true)
        return xp.where(place < 0, place, xp.take(children, 2 * node + is_true))

    roots = xp.broadcast_to(np.array(tree_roots), (x.shape[0], len(tree_roots)))
    reached: Tensor = lax.fori_loop(0, _depth(children, tree_roots), descend, roots)
    return ~reached


def _depth(children: NDArray, roots: list[int]) -> int:
    level = np.array(roots)
    for depth in range(len(children) + 1):
        if not level.size:
            return depth
        below = np.unique(children[level])
        level = below[below >= 0]
    raise ModelError("The model is invalid: one of its trees has a cycle.")


def _sets(modes: NDArray, values: NDArray) -> NDArray:
    """Returns a row of members for each node, padded with NaN. In `values`, NaN ends each set."""
    ends = [-1, *np.flatnonzero(np.isnan(values)), len(values)]
    sets = [values[start + 1 : end] for start, end in itertools.pairwise(ends)]
    table = np.full((len(modes), max(map(len, sets))), np.nan, values.dtype)
    for node, members in zip(np.flatnonzero(modes == _IS_MEMBER), sets, strict=False):
        table[node, : len(members)] = members
    return table
