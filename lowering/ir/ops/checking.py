"""The op that stops a program on a bad value, such as a negative integer exponent.

A value and a condition of the same shape come in, and the value goes out unchanged. Its users read
the value through the op, so the check runs whenever they do.
"""

from __future__ import annotations

from npujit.lowering.ir.graph import Kind, Op
from npujit.lowering.ir.ops.requirements import require
from npujit.runtime import value_checks
from npujit.runtime.base.dtypes import BOOL, NDArray, TensorType


def _check_type(x: TensorType, is_valid: TensorType, failure: str) -> TensorType:
    """`failure` names the error, among `value_checks.NAMES`."""
    require(is_valid == (x.shape, BOOL), "check", f"a bool condition for {x}", is_valid)
    require(failure in value_checks.NAMES, "check", "a known failure", failure)
    return x


def _check(x: NDArray, is_valid: NDArray, failure: str) -> NDArray:
    if not is_valid.all():
        raise value_checks.error(failure)
    return x


check = Op("check", Kind.CHECK, "Assert", _check_type, _check, cost=4)
