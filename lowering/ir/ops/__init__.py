"""Defines the primitives, of which every graph is made.

Each has a kind and an Ascend op type. Its type rule takes the operands' types and gives the
result's, and its NumPy reference does the same for values.
"""

# ruff: noqa: F403
from npujit.lowering.ir.ops.checking import *
from npujit.lowering.ir.ops.complex_parts import *
from npujit.lowering.ir.ops.contractions import *
from npujit.lowering.ir.ops.control import *
from npujit.lowering.ir.ops.convolution import *
from npujit.lowering.ir.ops.elementwise import *
from npujit.lowering.ir.ops.indexed import *
from npujit.lowering.ir.ops.reductions import *
from npujit.lowering.ir.ops.routines import *
from npujit.lowering.ir.ops.sources import *
from npujit.lowering.ir.ops.views import *
