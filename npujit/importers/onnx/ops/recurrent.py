"""The rules for RNN, GRU and LSTM. Each is one product for all inputs, then a scan over steps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from npujit import nn
from npujit import numpy as xp
from npujit.importers.onnx.ops.activations import hard_sigmoid, softsign
from npujit.importers.onnx.ops.registry import op
from npujit.tracing.arguments import choice
from npujit.tracing.tensor import Tensor

_Activation = Callable[[Tensor], Tensor]

# Each with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (xp.tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "affine": (lambda x, a, b: a * x + b, (1, 0)),
    "leakyrelu": (nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, a: xp.where(x > a, x, 0), (1,)),
    "scaledtanh": (lambda x, a, b: a * xp.tanh(b * x), (1, 1)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "elu": (nn.elu, (1,)),
    "softsign": (softsign, ()),
    "softplus": (nn.softplus, ()),
}
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Direction(NamedTuple):
    """Holds what a cell needs besides the state and the step's projected input."""

    number: int
    weights: Tensor  # [hidden, gates * hidden]
    bias: Tensor
    activations: Sequence[_Activation]
    clipped: _Activation


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> Iterator[_Activation]:
    def bound(function: Callable[..., Tensor], *parameters: float) -> _Activation:
        return lambda x: function(x, *parameters)

    given = iter(alphas), iter(betas)
    for name in names:
        choice("A recurrent op", "activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        yield bound(function, *map(next, given, defaults))


def _run(
    cell: Callable[..., list[Tensor]],
    default_activations: list[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial: list[Tensor | None],
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> tuple[Tensor, ...]:
    """Returns the hidden states of all steps, then the last value of each state."""

    def steps_first(value: Tensor) -> Tensor:
        return xp.swapaxes(value, 0, 1) if layout else value

    def clipped(value: Tensor) -> Tensor:
        return value if clip is None else xp.clip(value, -clip, clip)

    choice("A recurrent op", "direction", direction, _IS_REVERSED)
    x, count = steps_first(x), len(_IS_REVERSED[direction])
    blank = xp.zeros((count, x.shape[1], hidden_size or r.shape[-1]), x.dtype)
    states = [blank if state is None else steps_first(state) for state in initial]
    biases = xp.zeros((count, 2, w.shape[1]), x.dtype) if b is None else b.reshape(count, 2, -1)
    names = activations or default_activations * count
    functions = _activations(names, activation_alpha, activation_beta)
    runs = []
    for n, is_reversed in enumerate(_IS_REVERSED[direction]):
        own_functions = [*itertools.islice(functions, len(default_activations))]
        step = functools.partial(cell, _Direction(n, r[n].T, biases[n, 1], own_functions, clipped))
        projected = x @ w[n].T + biases[n, 0]
        runs.append(_scanned(step, [s[n] for s in states], projected, lengths, is_reversed))
    hidden, *last = map(xp.stack, zip(*runs, strict=True))
    order = (2, 1, 0, 3) if layout else (1, 0, 2, 3)
    return xp.transpose(hidden, order), *map(steps_first, last)


def _scanned(
    cell: Callable[..., list[Tensor]],
    states: list[Tensor],
    projected: Tensor,
    lengths: Tensor | None,
    is_reversed: bool,
) -> list[Tensor]:
    """Past its length, a sequence keeps its state and gives zeros."""
    from npujit import lax

    def step(old: list[Tensor], row: tuple[Tensor, Tensor]) -> tuple[list[Tensor], Tensor]:
        time, inputs = row
        new = cell(inputs, *old)
        if lengths is None:
            return new, new[0]
        is_live = (time < lengths)[:, None]
        kept = [xp.where(is_live, *pair) for pair in zip(new, old, strict=True)]
        return kept, xp.where(is_live, new[0], 0)

    rows = xp.arange(projected.shape[0]), projected
    last, hidden = lax.scan(step, states, rows, reverse=is_reversed)
    if lengths is not None:
        last = [xp.where((lengths > 0)[:, None], state, 0) for state in last]
    return [hidden, *last]


@op("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, inputs: Tensor, h: Tensor) -> list[Tensor]:
        return [own.activations[0](own.clipped(inputs + h @ own.weights + own.bias))]

    return _run(cell, ["Tanh"], x, w, r, b, lengths, [initial_h], **attributes)


@op("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, inputs: Tensor, h: Tensor) -> list[Tensor]:
        (gate, squash), gates = own.activations, 2 * h.shape[-1]

        def recurrent(state: Tensor, columns: slice) -> Tensor:
            return state @ own.weights[:, columns] + own.bias[columns]

        opened = gate(own.clipped(inputs[:, :gates] + recurrent(h, slice(gates))))
        update, reset = xp.split(opened, 2, -1)
        rest = slice(gates, None)
        past = reset * recurrent(h, rest) if linear_before_reset else recurrent(reset * h, rest)
        return [(1 - update) * squash(own.clipped(inputs[:, rest] + past)) + update * h]

    return _run(cell, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [initial_h], **attributes)


@op("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(own: _Direction, inputs: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        squash_gate, squash_input, squash_output = own.activations
        *sums, candidate = xp.split(inputs + h @ own.weights + own.bias, 4, -1)

        def gate(number: int, c: Tensor) -> Tensor:
            """The gates are input, output and forget, in that order."""
            total = sums[number]
            if peepholes is not None:
                total = total + xp.split(peepholes[own.number], 3)[number] * c
            return squash_gate(own.clipped(total))

        admitted = gate(0, c)
        kept = 1 - admitted if input_forget else gate(2, c)
        c = kept * c + admitted * squash_input(own.clipped(candidate))
        return [gate(1, c) * squash_output(c), c]

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _run(cell, defaults, x, w, r, b, lengths, [initial_h, initial_c], **attributes)
