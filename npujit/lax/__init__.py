"""Provides control flow, and the array functions that JAX keeps in `jax.lax`."""

# ruff: noqa: F403
from npujit.lax import (
    elementwise,
    gathering,
    implicit,
    parallel,
    products,
    reductions,
    rounding,
    scans,
    shapes,
    slicing,
    special,
)
from npujit.lax.elementwise import *
from npujit.lax.gathering import *
from npujit.lax.implicit import *
from npujit.lax.parallel import *
from npujit.lax.products import *
from npujit.lax.reductions import *
from npujit.lax.rounding import *
from npujit.lax.scans import *
from npujit.lax.shapes import *
from npujit.lax.slicing import *
from npujit.lax.special import *
from npujit.numpy.product_precision import Precision
from npujit.transforms.branches import cond, switch
from npujit.transforms.loops import fori_loop, scan, while_loop

__all__ = ["Precision", "cond", "fori_loop", "scan", "switch", "while_loop"]
__all__ += elementwise.__all__
__all__ += gathering.__all__
__all__ += implicit.__all__
__all__ += parallel.__all__
__all__ += products.__all__
__all__ += reductions.__all__
__all__ += rounding.__all__
__all__ += scans.__all__
__all__ += shapes.__all__
__all__ += slicing.__all__
__all__ += special.__all__
