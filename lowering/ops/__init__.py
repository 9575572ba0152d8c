"""The primitives. Each has a kind, an Ascend op type, a shape rule and a NumPy reference."""

# ruff: noqa: F403
from npujit.lowering.ops.contractions import *
from npujit.lowering.ops.control import *
from npujit.lowering.ops.convolution import *
from npujit.lowering.ops.elementwise import *
from npujit.lowering.ops.indexed import *
from npujit.lowering.ops.reductions import *
from npujit.lowering.ops.sources import *
from npujit.lowering.ops.views import *
