"""Watches a module's Python while torch traces it, for what torch leaves out of the graph.

torch drops seeds and what a call stores in attributes, and takes a size that varies for 2 or more.
"""

from __future__ import annotations

import contextlib
import inspect
import pickle
import random
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import sympy
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

# Where functions whose full names start so branch on a size of 1, both ways give the same result.
_TRUSTED = (
    "torch._",  # These work out shapes and strides, as do the next.
    "torch.fx.",
    "transformers.integrations.sdpa_attention.",  # It chooses among kernels.
    "transformers.masking_utils._preprocess_mask_arguments",  # It skips a needless `expand`.
)
# Python decides a condition through these: in an `if`, in `int()` or in a check.
_DECIDING = {
    torch.SymBool.__bool__.__code__,
    torch.SymBool.__int__.__code__,
    torch._check.__code__,
}
# On one tensor, these do the same whatever axes it has.
_ELEMENTWISE = """abs add clamp clip clone contiguous cpu detach div double exp expm1 float half log
log1p mul neg pow relu round sigmoid softplus sqrt sub tanh to __rsub__ __pow__"""
# These hold no state: a module's own tables, and the list that an RNN makes of its parameters.
_STATELESS = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"}


@contextlib.contextmanager
def changed_attributes(module: torch.nn.Module) -> Iterator[list[str]]:
    """Gives a list, which in the end names the attributes that were set or added to.

    The global generators of Python and NumPy count too, since a graph would keep one draw.
    """
    changed: list[str] = []
    before, states = _attributes(module), _generator_states()
    yield changed
    changed += [name for name, state in _generator_states().items() if state != states[name]]
    for name, leaves in _attributes(module).items():
        if [*map(id, leaves)] != [*map(id, before.get(name, ()))]:
            changed.append(name)


def _generator_states() -> dict[str, Any]:
    return {
        "the state of Python's random": random.getstate(),
        "the state of np.random": pickle.dumps(np.random.get_state()),
    }


def _attributes(module: torch.nn.Module) -> dict[str, list[Any]]:
    return {
        f"{path}.{name}".lstrip("."): pytree.tree_leaves(value)
        for path, each in module.named_modules()
        for name, value in (*vars(each).items(), *each.named_buffers(recurse=False))
        if name not in _STATELESS
    }


class _WatchedGenerator:
    """Stands in for torch's default generator, and notes its seeds."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator
        self.seeds: list[int] = []

    def manual_seed(self, seed: int) -> Any:
        self.seeds.append(seed)
        return self._generator.manual_seed(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)


@contextlib.contextmanager
def seeds_set() -> Iterator[list[int]]:
    """Gives a list, which collects what `torch.manual_seed` is called with."""
    watched = _WatchedGenerator(torch.default_generator)
    with mock.patch.object(torch.random, "default_generator", watched):
        yield watched.seeds


@contextlib.contextmanager
def branches_taken(inputs: Sequence[torch.Tensor]) -> Iterator[list[Any]]:
    """Gives a list, which collects each condition on sizes that Python has found to hold."""
    conditions: list[Any] = []
    sizes: Any = (size for x in inputs for size in x.shape if isinstance(size, torch.SymInt))
    shape_env: Any = next((size.node.shape_env for size in sizes), None)
    if shape_env is None:
        yield conditions
        return
    evaluate = shape_env.evaluate_sym_node

    def noted(node: Any, *args: Any, **kwargs: Any) -> Any:
        answer = evaluate(node, *args, **kwargs)
        if node.is_bool() and _is_asked_by_user():
            conditions.append(node.expr if answer else sympy.Not(node.expr))
        return answer

    shape_env.evaluate_sym_node = noted
    try:
        yield conditions
    finally:
        del shape_env.evaluate_sym_node


def _is_asked_by_user() -> bool:
    """Says whether an `if` or the like asks, and from outside the trusted functions."""
    frame = inspect.currentframe()
    while frame and frame.f_code not in _DECIDING:
        frame = frame.f_back
    while frame and frame.f_code in _DECIDING:
        frame = frame.f_back
    if frame is None:
        return False
    return not f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}".startswith(_TRUSTED)


class Squeezes(TorchFunctionMode):
    """Finds whether the module relies on the axes that a `squeeze` leaves.

    It does not if it only returns the result, perhaps after elementwise functions of that alone.
    """

    def __init__(self) -> None:
        super().__init__()
        self._are_relied_on = False
        self._results: list[torch.Tensor] = []

    @property
    def are_only_returned(self) -> bool:
        return bool(self._results) and not self._are_relied_on

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if torch.compiler.is_dynamo_compiling() or self._are_relied_on:
            return result
        name = getattr(func, "__name__", "")
        leaves = pytree.tree_leaves((args, kwargs)) if self._results else []
        operands = [x for x in leaves if isinstance(x, torch.Tensor)]
        if any(x is each for x in operands for each in self._results):
            self._are_relied_on = len(operands) > 1 or name not in _ELEMENTWISE.split()
            self._results.append(result)
        elif name.startswith("squeeze"):
            self._results.append(result)
        return result
