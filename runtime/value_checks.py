"""Errors that NumPy raises for some values, and that compiled code can only find as it runs.

Native code fails in one way, on a bad index. So a check is an op that indexes out of bounds when
its condition is false, and its op type says what that means.
"""

from __future__ import annotations

from npujit.runtime.errors import ArgumentError, IntegerOverflowError, NpujitError

_FAILURES: dict[str, tuple[type[NpujitError], str]] = {
    "CheckIntegerFits": (
        IntegerOverflowError,
        "A Python integer is out of bounds for the dtype of the array that it meets. Widen the "
        "array with astype.",
    ),
    "CheckExponent": (
        ArgumentError,
        "Integers to negative integer powers are not allowed. Make the base or the exponent a "
        "float.",
    ),
    "CheckNotAllNan": (
        ArgumentError,
        "An all-NaN slice has no largest or smallest element. Replace NaN with np.nan_to_num.",
    ),
    "CheckQuantile": (
        ArgumentError,
        "A quantile must be between 0 and 1, and a percentile between 0 and 100.",
    ),
}


def failure(op_type: str) -> NpujitError | None:
    """None for an op that is no check."""
    kind, message = _FAILURES.get(op_type, (None, ""))
    return kind(message) if kind else None
