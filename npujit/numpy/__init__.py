"""NumPy 2's functions and semantics, on traced values and on `Array`s."""

# ruff: noqa: F403
from npujit.numpy import indexing as indexing
from npujit.numpy.elementwise import *
from npujit.numpy.products import *
from npujit.numpy.reductions import *
from npujit.numpy.shapes import *
