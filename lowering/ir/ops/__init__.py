"""The primitives. Each has a kind, an Ascend op type, a shape rule and a NumPy reference."""

# ruff: noqa: F403
from npujit.lowering.ir.ops.checking import *
from npujit.lowering.ir.ops.contractions import *
from npujit.lowering.ir.ops.control import *
from npujit.lowering.ir.ops.convolution import *
from npujit.lowering.ir.ops.elementwise import *
from npujit.lowering.ir.ops.indexed import *
from npujit.lowering.ir.ops.reductions import *
from npujit.lowering.ir.ops.sources import *
from npujit.lowering.ir.ops.views import *
