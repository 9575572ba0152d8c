"""Every elementwise primitive is complete. A failure says what one lacks, and where it goes."""

import pathlib

import numpy as np
import pytest

import npujit
from npujit.errors import DTypeError
from npujit.lowering.ir import interpreter, ops
from npujit.lowering.llvm import arithmetic
from npujit.runtime.base import dtypes
from npujit.tracing.bind import bind
from tests.transforms import test_stability
from tests.transforms.checks import check_derivatives
from tests.transforms.test_rules import domain

# These have attributes or operands of several dtypes, or leave no code. They have their own tests.
IRREGULAR = (ops.select, ops.cast, ops.bitcast, ops.stop_gradient)
REGULAR = [op for op in ops.ELEMENTWISE if op not in IRREGULAR]
PUBLIC_API = pathlib.Path(__file__).with_name("public_api.txt")


def lacks(op):
    """Yields one line for each step that is still to do."""
    if getattr(ops, op.name, None) is not op:
        yield f"Name the variable {op.name} too, in lowering/ir/ops/elementwise.py."
    if op not in IRREGULAR and op.name not in arithmetic.FUNCTIONS:
        yield f'Add "{op.name}" and its machine code to FUNCTIONS in lowering/llvm/arithmetic.py.'
    if isinstance(getattr(np, op.name, None), np.ufunc) and not hasattr(npujit.numpy, op.name):
        yield (
            f"Add `{op.name} = primitive(ops.{op.name})` to npujit/numpy/elementwise.py, and the "
            f"name to its __all__ and to tests/{PUBLIC_API.name}."
        )
    if op.derivative and op.name not in test_stability.CASES:
        yield (
            f'Add "{op.name}", with the same function in mpmath, to CASES in '
            "tests/transforms/test_stability.py, which checks its derivative at extreme values."
        )


@pytest.mark.parametrize("op", ops.ELEMENTWISE, ids=str)
def test_nothing_is_missing(op):
    assert not (steps := [*lacks(op)]), "\n".join(steps)


def test_a_new_primitive_is_told_each_step():
    new = ops.elementwise._op("isnat", "IsNat", "f", lambda xp, g, y, x: g)
    steps = "\n".join(lacks(new))
    for file in ("ir/ops/elementwise", "llvm/arithmetic", "numpy/elementwise", "test_stability"):
        assert f"{file}.py" in steps


def samples(op, rng):
    """Returns operands of a float dtype if the op takes one, and else small integers."""
    try:
        op.infer(*[dtypes.TensorType((), dtypes.FLOAT64)] * op.arity)
    except DTypeError:
        return [*rng.integers(0, 9, (op.arity, 5))]
    return [*rng.uniform(*domain(op), (op.arity, 5))]


@pytest.mark.parametrize("op", REGULAR, ids=str)
def test_the_machine_code_computes_the_reference(op, rng):
    operands = samples(op, rng)
    compiled = npujit.jit(lambda *xs: bind(op, *xs))(*operands)
    expected = interpreter.apply(op, operands, {})
    np.testing.assert_allclose(np.asarray(compiled, float), expected.astype(float), rtol=1e-12)


@pytest.mark.parametrize("op", REGULAR, ids=str)
def test_the_derivative_matches_finite_differences(op, rng):
    """An op that is declared with no derivative must really be constant between steps."""
    operands = samples(op, rng)
    if interpreter.apply(op, operands, {}).dtype.kind == "f":
        check_derivatives(lambda *xs: bind(op, *map(npujit.numpy.asarray, xs)), *operands)
    else:
        assert op.derivative is None, "A result that is no float has no derivative."
