"""`jax.test_util`. A function comes in, and its derivatives are held against differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npujit import numpy as xp
from npujit import tree
from npujit.tracing.arguments import choice
from npujit.transforms import jvp, vjp

__all__ = ["check_grads"]

_TOLERANCES = {2: 1e-2, 4: 2e-3, 8: 1e-5}  # These are JAX's, by the bytes of a real number.


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raises an `AssertionError` unless the derivatives up to `order` fit a random direction."""
    args, rng = tree.map(xp.asarray, tuple(args)), np.random.default_rng(0)
    result = f(*args)
    width = min(x.real.dtype.itemsize for x in tree.leaves((args, result)))
    usual = _TOLERANCES[max(width, 2)]
    step = eps or float(np.finfo(f"f{max(width, 2)}").eps) ** (1 / 3)

    def drawn(x: Any) -> Any:
        real, imaginary = rng.standard_normal((2, *x.shape))
        return xp.asarray(real + 1j * imaginary if xp.iscomplexobj(x) else real, x.dtype)

    def at(distance: float) -> Any:
        return f(*tree.map(lambda x, t: x + distance * t, args, tangents))

    def pushed(*args: Any) -> Any:
        return jvp(f, args, tangents)[1]

    def pulled(*args: Any) -> Any:
        return vjp(f, *args)[1](cotangent)

    tangents, cotangent = tree.map(drawn, (args, result))
    slopes = tree.map(lambda after, before: (after - before) / (2 * step), at(step), at(-step))
    for mode in modes:
        choice("check_grads", "each mode", mode, ["fwd", "rev"])
        if mode == "fwd":
            pairs = [*zip(tree.leaves(pushed(*args)), tree.leaves(slopes), strict=True)]
        else:
            pairs = [(_paired(pulled(*args), tangents), _paired(cotangent, slopes))]
        for found, wanted in pairs:
            relative, absolute = (
                np.size(wanted) * (usual if x is None else x) for x in (rtol, atol)
            )
            np.testing.assert_allclose(found, wanted, relative, absolute, err_msg=f"in {mode} mode")
        if order > 1:
            check_grads(
                pushed if mode == "fwd" else pulled, args, order - 1, modes, atol, rtol, eps
            )


def _paired(xs: Any, ys: Any) -> Any:
    pairs = zip(tree.leaves(xs), tree.leaves(ys), strict=True)
    return sum(np.sum(np.asarray(x) * np.asarray(y)).real for x, y in pairs)
