"""NumPy's own objects, which touch no array's values: constants, kinds, indices and windows."""

from numpy import (
    bartlett,
    blackman,
    complexfloating,
    dtype,
    e,
    euler_gamma,
    floating,
    generic,
    hamming,
    hanning,
    index_exp,
    inexact,
    inf,
    integer,
    kaiser,
    mgrid,
    nan,
    ndindex,
    newaxis,
    number,
    ogrid,
    pi,
    s_,
    signedinteger,
    tril_indices,
    triu_indices,
    unsignedinteger,
)

__all__ = [
    "bartlett", "blackman", "complexfloating", "dtype", "e", "euler_gamma",
    "floating", "generic", "hamming", "hanning", "index_exp", "inexact", "inf", "integer", "kaiser",
    "mgrid", "nan", "ndindex", "newaxis", "number", "ogrid", "pi", "s_", "signedinteger",
    "tril_indices", "triu_indices", "unsignedinteger",
]  # fmt: skip
