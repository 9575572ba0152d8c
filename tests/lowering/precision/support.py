"""Independent roundings, and short ways to run a function under a policy."""

import ml_dtypes
import numpy as np

import npujit

BF16 = ml_dtypes.bfloat16


def f32(*values):
    return np.array(values, np.float32)


def fp16(x):
    with np.errstate(over="ignore"):
        return np.asarray(x).astype(np.float16).astype(np.float32)


def bf16(x):
    return np.asarray(x).astype(BF16).astype(np.float32)


def shortened(x, bits):
    """Ties away from zero, by arithmetic in float64, where the product works on the bits."""
    with np.errstate(all="ignore"):
        wide = np.asarray(x, np.float64)
        step = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 1, -126) - bits)
        return np.copysign(np.floor(np.abs(wide) / step + 0.5) * step, wide).astype(np.float32)


def hf32(x):
    return shortened(x, 11)


def tf32(x):
    return shortened(x, 10)


def jitted(function, mode="must_keep_origin_dtype", device=None, **fields):
    return npujit.jit(function, policy=npujit.Policy(mode, **fields), device=device)


def run(function, *args, mode="must_keep_origin_dtype", device=None, **fields):
    return npujit.tree.map(np.asarray, jitted(function, mode, device, **fields)(*args))


def decisions(function, *args, mode="must_keep_origin_dtype", device=None, **fields):
    """Each op's `Precision`, by name. A gradient's op is under `name:op_type` too."""
    graph = jitted(function, mode, device, **fields).lower(*args).graph
    found = {}
    for _, node in graph.nodes(data=True):
        if node["precision"]:
            found.setdefault(node["name"], node["precision"])
            found[f"{node['name']}:{node['op_type']}"] = node["precision"]
    return found


def formats(function, *args, **policy):
    """Each op's operand format, by name."""
    found = decisions(function, *args, **policy)
    return {
        name: precision.operand_format
        for name, precision in found.items()
        if ":" not in name and not name.startswith(("BroadcastTo", "Reshape"))
    }
