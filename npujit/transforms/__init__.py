"""Implements grad, vmap and control flow.

Each traces its function to a graph, makes a new graph from it, and replays that where it was
called. So they nest in any order, with no stack of interpreters.
"""

# Importing these fills the rule tables.
from npujit.transforms import (  # noqa: F401
    batching_control,
    batching_rules,
    collective_rules,
    convolution_rules,
    reverse_control,
    routine_rules,
    vjp_arithmetic,
    vjp_movement,
)
from npujit.transforms.checkpointing import checkpoint
from npujit.transforms.custom import custom_jvp, custom_vjp
from npujit.transforms.derivatives import (
    grad,
    jvp,
    linear_transpose,
    linearize,
    value_and_grad,
    vjp,
)
from npujit.transforms.jacobians import hessian, jacfwd, jacrev
from npujit.transforms.shapes import ShapeDtypeStruct, eval_shape
from npujit.transforms.vectorise import vmap

__all__ = [
    "ShapeDtypeStruct",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "eval_shape",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linear_transpose",
    "linearize",
    "value_and_grad",
    "vjp",
    "vmap",
]
