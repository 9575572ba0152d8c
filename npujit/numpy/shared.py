"""NumPy's own objects, which touch no array's values: constants, kinds and index helpers."""

from numpy import (
    broadcast_shapes,
    diag_indices,
    dtype,
    e,
    euler_gamma,
    floating,
    generic,
    index_exp,
    inexact,
    inf,
    integer,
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
)  # fmt: skip

__all__ = [
    "broadcast_shapes", "diag_indices", "dtype", "e", "euler_gamma", "floating", "generic",
    "index_exp", "inexact", "inf", "integer", "mgrid", "nan", "ndindex", "newaxis", "number",
    "ogrid", "pi", "s_", "signedinteger", "tril_indices", "triu_indices", "unsignedinteger",
]  # fmt: skip
