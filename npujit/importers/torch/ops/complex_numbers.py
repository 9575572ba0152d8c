"""The rules for complex numbers and Fourier transforms, and the list of the ops that take them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npujit import numpy as xp
from npujit.importers.torch.ops.registry import exact_op, op
from npujit.lowering.ir import ops
from npujit.numpy import fft
from npujit.runtime.base import dtypes
from npujit.tracing.bind import bind
from npujit.tracing.tensor import Tensor

# Any other rule was written for real numbers, so the reader refuses it on complex ones.
_TAKING_COMPLEX = """
_conj _conj_physical _neg_view abs angle complex polar view_as_complex view_as_real _fft_c2c
_fft_c2r _fft_r2c add.Scalar add.Tensor sub.Scalar sub.Tensor mul.Scalar mul.Tensor div.Scalar
div.Tensor neg exp log sqrt reciprocal sum sum.dim_IntList mean mean.dim cumsum mm bmm matmul
eq.Scalar eq.Tensor ne.Scalar ne.Tensor
where.self masked_fill.Scalar _to_copy prims.convert_element_type clone alias detach copy
lift_fresh_copy full full_like scalar_tensor empty.memory_format view _unsafe_view unsqueeze
squeeze.dim squeeze.dims permute expand flip repeat select.int slice.Tensor split_with_sizes cat
select_scatter slice_scatter constant_pad_nd index.Tensor index_select sym_size.int sym_numel
"""
TAKING_COMPLEX = frozenset(_TAKING_COMPLEX.split())
# By the number that torch has for it, the name of a forward transform's scaling, and an inverse's.
_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = ("forward", "ortho", "backward")

exact_op("_conj _conj_physical")(xp.conjugate)
exact_op("_neg_view")(xp.negative)
op("abs")(xp.abs)


@op("angle")
def angle(x: Tensor) -> Tensor:
    """Unlike in NumPy, a real -0.0 has the angle 0."""
    if dtypes.is_complex(x.dtype):
        return xp.angle(x)
    return xp.where(xp.isnan(x), x, (x < 0) * math.pi)


@exact_op("complex")
def from_parts(real: Tensor, imaginary: Tensor) -> Tensor:
    return bind(ops.make_complex, *xp.broadcast_arrays(real, imaginary))


@exact_op("polar")
def polar(radius: Tensor, phase: Tensor) -> Tensor:
    return from_parts(radius * xp.cos(phase), radius * xp.sin(phase))


@exact_op("view_as_complex")
def from_pairs(x: Tensor) -> Tensor:
    return from_parts(x[..., 0], x[..., 1])


@exact_op("view_as_real")
def as_pairs(z: Tensor) -> Tensor:
    return xp.stack([z.real, z.imag], -1)


@exact_op("_fft_c2c")
def transform(z: Tensor, dims: Sequence[int], scaling: int, is_forward: bool) -> Tensor:
    if is_forward:
        return fft.fftn(z, axes=dims, norm=_FORWARD_NORMS[scaling])
    return fft.ifftn(z, axes=dims, norm=_INVERSE_NORMS[scaling])


@exact_op("_fft_r2c")
def transform_of_real(x: Tensor, dims: Sequence[int], scaling: int, is_half: bool) -> Tensor:
    return (fft.rfftn if is_half else fft.fftn)(x, axes=dims, norm=_FORWARD_NORMS[scaling])


@exact_op("_fft_c2r")
def transform_to_real(z: Tensor, dims: Sequence[int], scaling: int, last_length: int) -> Tensor:
    lengths = [*(z.shape[dim] for dim in dims[:-1]), last_length]
    return fft.irfftn(z, lengths, dims, _INVERSE_NORMS[scaling])
