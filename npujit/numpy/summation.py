"""`einsum`, as a chain of batched matrix products."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from npujit.numpy.creation import counting
from npujit.numpy.datatypes import astype
from npujit.numpy.shapes import broadcast_to, transpose
from npujit.runtime.base.errors import ArgumentError, ShapeError
from npujit.runtime.base.sizes import hint, same, span
from npujit.tracing.promotion import operand, result_dtype
from npujit.tracing.tensor import Tensor, implements
from npujit.tracing.trace import as_view
from npujit.tracing.views import Step

__all__ = ["einsum"]


class _Term(NamedTuple):
    """An array with a label for each axis. Those that an ellipsis covers are "-1", "-2" ..."""

    array: Tensor
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Tensor:
        """With one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        lengths = [math.prod(self.array.shape[axis] for axis in group) for group in axes]
        return transpose(self.array, [*itertools.chain(*axes)]).reshape(lengths)


@implements()
def einsum(*operands: Any, out: None = None, dtype: Any = None, optimize: Any = False) -> Tensor:
    """Always contracts two operands at a time. Unless `optimize` gives an order, a greedy one."""
    subscripts, given = _subscripts_and_arrays(operands)
    arrays = [*map(operand, given)]
    dtype = result_dtype(*arrays) if dtype is None else dtype
    terms, output = _parse(subscripts, [astype(x, dtype, casting="same_kind") for x in arrays])
    lengths = _lengths(subscripts, terms)
    path: Any = [range(len(terms))]
    if len(terms) > 2:
        typical = (
            [
                1 if same(n, 1) else hint(lengths[label])
                for label, n in zip(labels, x.shape, strict=True)
            ]
            for x, labels in terms
        )
        shapes_only = (np.broadcast_to(0, shape) for shape in typical)
        path = np.einsum_path(subscripts, *shapes_only, optimize=optimize or "greedy")[0][1:]
    terms = [_with_distinct_labels(term, lengths) for term in terms]
    for step in path:
        first, *pending = (terms[number] for number in sorted(step))
        terms = [term for number, term in enumerate(terms) if number not in step]
        while pending:
            second = pending.pop(0)
            needed = {*output, *(label for term in terms + pending for label in term.labels)}
            first = _product(first, second, needed, lengths)
        terms.append(first)
    result = _summed(terms[0], {*output}).arranged(*([label] for label in output))
    if len(arrays) > 1 or len(output) < len(lengths) or result.dtype != arrays[0].dtype:
        return result.__copy__()
    return as_view(result, arrays[0], _rearranging(subscripts))


def _rearranging(subscripts: str) -> Step:
    """With one operand and no sum, NumPy's result is a view, such as the diagonal "ii->i"."""

    def write(base: Tensor, new: Tensor) -> Any:
        positions = einsum(subscripts, counting(span(base.size)).reshape(base.shape))
        return base.reshape(-1).at[positions].set(new).reshape(base.shape)

    read = functools.partial(einsum, subscripts)
    return Step(("einsum", subscripts), read, write, lambda memory: np.einsum(subscripts, memory))


def _subscripts_and_arrays(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The other form alternates arrays with lists of axis numbers."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def spelled(numbers: Iterable[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if number is Ellipsis else letters[number] for number in numbers)

    output = f"->{spelled(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spelled, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, arrays: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    def refuse(problem: str) -> NoReturn:
        raise ArgumentError(f"einsum: {subscripts!r} {problem}.")

    def labels(word: str, ndim: int) -> list[str]:
        before, ellipsis, after = word.partition("...")
        if not set(before + after) <= set(string.ascii_letters):
            refuse("may hold only letters, commas, one -> and one ... for each operand")
        covered = ndim - len(before + after) if ellipsis else 0
        return [*before, *map(str, range(-covered, 0)), *after]

    inputs, arrow, result = subscripts.partition("->")
    if len(words := inputs.split(",")) != len(arrays):
        refuse(f"names {len(words)} operands, but {len(arrays)} were given")
    terms = [_Term(x, labels(word, x.ndim)) for word, x in zip(words, arrays, strict=True)]
    for word, term in zip(words, terms, strict=True):
        if len(term.labels) != term.array.ndim:
            refuse(f"has {word!r} for an operand of shape {term.array.shape}")
        axes = [*zip(term.labels, term.array.shape, strict=True)]
        if any(length != dict(axes)[label] for label, length in axes):
            refuse(f"takes a diagonal of axes of unequal lengths, in shape {term.array.shape}")
    counts = collections.Counter(label for term in terms for label in term.labels)
    covered = sum(not label.isalpha() for label in counts)
    if not arrow:
        result = "..." + "".join(sorted(x for x, n in counts.items() if n == 1 and x.isalpha()))
    if covered and "..." not in result:
        refuse("needs ... in its output, as its operands have axes under one")
    output = labels(result, covered + len(result.replace("...", "")))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        refuse("must name each output axis once, with a letter that an operand has")
    return terms, output


def _lengths(subscripts: str, terms: Sequence[_Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for term in terms:
        for label, length in zip(term.labels, term.array.shape, strict=True):
            known = lengths.setdefault(label, length)
            if same(length, 1) or (not same(known, 1) and length == known):
                continue
            if known == 1:
                lengths[label] = length
            elif length != 1:
                name = repr(label) if label.isalpha() else "an axis under ..."
                raise ShapeError(
                    f"einsum: in {subscripts!r}, {name} has lengths {lengths[label]} and {length}."
                )
    return lengths


def _with_distinct_labels(term: _Term, lengths: dict[str, int]) -> _Term:
    """Broadcast to full lengths, with the diagonal taken where a label repeats."""
    x, labels = broadcast_to(term.array, [lengths[label] for label in term.labels]), term.labels
    while repeated := [label for label in labels if labels.count(label) > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        x = x.diagonal(0, *axes)
        labels = [label for axis, label in enumerate(labels) if axis not in axes] + repeated[:1]
    return _Term(x, labels)


def _summed(term: _Term, needed: set[str]) -> _Term:
    if not (axes := [axis for axis, label in enumerate(term.labels) if label not in needed]):
        return term
    return _Term(term.array.sum(axes, term.array.dtype), [x for x in term.labels if x in needed])


def _product(a: _Term, b: _Term, needed: set[str], lengths: dict[str, int]) -> _Term:
    a, b = _summed(a, needed | {*b.labels}), _summed(b, needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    leading = [[label] for label in batch]
    left, right = a.arranged(*leading, rows, depth), b.arranged(*leading, depth, columns)
    product, labels = left @ right if depth else left * right, batch + rows + columns
    return _Term(product.reshape([lengths[label] for label in labels]), labels)
