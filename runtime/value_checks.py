"""The errors that NumPy raises for some values, which compiled code can only find as it runs.

The name of a failure comes in, and its error goes out. A `check` op holds such a name, and so do
saved models: a name may be added here, but none may change.
"""

from __future__ import annotations

import numpy as np

from npujit.runtime.base.errors import ArgumentError, IntegerOverflowError, NpujitError


class LinAlgError(NpujitError, np.linalg.LinAlgError):
    """A matrix is singular, not positive definite or not finite."""


_FAILURES: dict[str, tuple[type[NpujitError], str]] = {
    "CheckIntegerFits": (
        IntegerOverflowError,
        "A Python integer is out of bounds for the dtype of the array that it meets. Widen the "
        "array with astype.",
    ),
    "CheckIntegerArithmetic": (
        IntegerOverflowError,
        "Arithmetic on a Python int passed the 64 bits that it has under jit. List the argument in "
        "static_argnums to compute it exactly, pass a float, or pass np.int64 to wrap around.",
    ),
    "CheckDivisor": (
        ArgumentError,
        "A Python int was divided by zero, or shifted by a negative count. Test for that before "
        "the call.",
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
    "CheckPowerOfZero": (
        ArgumentError,
        "The integer 0 has no negative power. Cast the base to a float, which gives inf.",
    ),
    "CheckUniformBounds": (
        ArgumentError,
        "random.uniform needs minval <= maxval, and both finite in its dtype. Swap the bounds, or "
        "pass a wider dtype.",
    ),
    "CheckTruncationBounds": (
        ArgumentError,
        "random.truncated_normal needs lower <= upper, with a finite number of its dtype between "
        "them. Swap the bounds, or pass a wider dtype.",
    ),
    "CheckIntegerBounds": (
        ArgumentError,
        "random.randint needs minval < maxval, and a dtype that holds the range. maxval itself is "
        "never drawn: raise it, or pass a wider dtype.",
    ),
    "CheckProbability": (
        ArgumentError,
        "random.bernoulli needs each p to be between 0 and 1. Clip it, or take a logit's sigmoid.",
    ),
    "CheckLogits": (
        ArgumentError,
        "A row of logits to draw from holds NaN, more than one +inf, or too few that are above "
        "-inf. Leave one class unmasked, or without replacement one for each draw.",
    ),
    "CheckWeights": (
        ArgumentError,
        "random.choice needs weights p that are finite and not negative. One must be above 0, or "
        "without replacement one for each draw. Mend p, or draw fewer.",
    ),
    "CheckSize": (
        ArgumentError,
        "{op} gives another size than it does at full precision.",
    ),
    "CheckSingular": (
        LinAlgError,
        "Singular matrix: a pivot is exactly zero. Use lstsq or pinv, or add a small multiple of "
        "the identity.",
    ),
    "CheckPositiveDefinite": (
        LinAlgError,
        "Matrix is not positive definite, or not finite. Add a small multiple of the identity, or "
        "use float64.",
    ),
    "CheckFiniteMatrix": (
        LinAlgError,
        "The eigenvalues or the SVD did not converge, since the matrix holds NaN or an infinity. "
        "Replace those with np.nan_to_num.",
    ),
    "CheckRanks": (
        ArgumentError,
        "EI0005: devices take different ways at a loop or a branch that holds a collective, where "
        "chips would wait for ever. Reduce its condition with lax.pmax first.",
    ),
    "CheckHistogramRange": (
        ArgumentError,
        "A histogram's range must be finite, with the lower end first. If the data has inf or NaN, "
        "pass range=.",
    ),
    "CheckHistogramEdges": (
        ArgumentError,
        "A histogram's edges must be a vector that never decreases. Sort them.",
    ),
    "CheckZeroDivisor": (
        ArgumentError,
        "{op} divides an integer by zero, which is an error in PyTorch. Clamp the divisor, or make "
        "it a float.",
    ),
    "CheckClass": (
        ArgumentError,
        "{op} got a class that is negative, or not below num_classes. Clamp it, or add classes.",
    ),
    "CheckAssertion": (
        ArgumentError,
        "The data fails a check in {op}. For PyTorch's message, run the module on these inputs.",
    ),
}

NAMES = tuple(_FAILURES)  # A kernel reports a failure by its position here.


def error(failure: str, op_name: str = "an op") -> NpujitError:
    kind, message = _FAILURES[failure]
    return kind(message.replace("{op}", op_name))
