"""ONNX models with symbolic dimensions trace with only the guards that they need."""

import numpy as np
import pytest

import npujit
from npujit.dispatch.dynamic_shapes import with_symbols
from tests.onnx.models import parsed, session
from tests.sizes.harness import assert_same
from tests.support import normal

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "rest": np.int64([-1]),
    "end": np.int64([2**63 - 1]),
    "halves": np.float32([1, 1.5, 0.5]),
    "twice": np.float32([1, 2, 1]),
}
SIZES = "s = Shape(x) b = Gather(s, zero) n = Gather(s, one) n1 = Unsqueeze(n, first)"
# Each takes `x` of shape (b, n, 4), and gives `y`.
MODELS = {
    "reshape": "t = Concat<axis = 0>(n1, rest) y = Reshape(x, t)",
    "size": "c = Size(x) t = Unsqueeze(c, first) y = Reshape(x, t)",
    "product": "c = ReduceProd(s) y = Reshape(x, c)",
    "expand": """t = Concat<axis = 0>(n1, rest, rest, rest) r = Shape(t)
        ones = ConstantOfShape<value = int64[1] {1}>(r) is_kept = Equal(t, rest)
        w = Where(is_kept, ones, t) y = Expand(x, w)""",
    "tile": "t = Concat<axis = 0>(n1, second, second) y = Tile(x, t)",
    "half": "h = Div(n1, two) y = Slice(x, h, end, second)",
    "remainder": """m = Mod(n1, two) p = Concat<axis = 0>(first, first, first, first, m, first)
        y = Pad(x, p)""",
    "narrow": "c = Cast<to = 6>(s) d = Cast<to = 7>(c) z = ConstantOfShape(d) y = Add(x, z)",
    "limit": "k = Min(n1, two) y, at = TopK<axis = 1>(x, k)",
    "range": "r = Range(zero, n, one) y = Gather<axis = 1>(x, r)",
    "scale": "f = Cast<to = 1>(n) r = Sqrt(f) y = Div(x, r)",
    "comparison": "is_long = Greater(n, b) z = Neg(x) y = Where(is_long, x, z)",
    "split": "y, z = Split<axis = 1, num_outputs = 2>(x)",
    "pool": "t = Transpose<perm = [0, 2, 1]>(x) y = MaxPool<kernel_shape = [2], strides = [2]>(t)",
    "nearest": 'y = Resize(x, "", twice)',
    "linear": 'y = Resize<mode = "linear">(x, "", halves)',
    "to sizes": 't = Add(s, two) y = Resize<mode = "linear">(x, "", "", t)',
    "function body": "y = PRelu(x, x)",
    "branch": """is_one = Equal(n, one) y = If(is_one) <
        then_branch = yes () => (float[] p) { p = Squeeze(x, second) },
        else_branch = no () => (float[] q) { q = Neg(x) }>""",
}


def model_of(nodes, **weights):
    return parsed(
        f"g (float[b, n, 4] x) => (float[] y) {{ {SIZES} {nodes} }}", **CONSTANTS, **weights
    )


def guards_of(model, *args):
    function = model._programs._jitted._function
    call, _ = function.inspect(args, {})
    traced = function.trace(with_symbols(call, [["b", "n", None]]))
    return [str(guard) for guard in traced.conditions.guards]


@pytest.mark.parametrize("nodes", MODELS.values(), ids=MODELS)
def test_shape_arithmetic_takes_no_guard(rng, nodes):
    proto = model_of(nodes)
    model, peer = npujit.load(proto), session(proto)
    assert not guards_of(model, normal(rng, 3, 7, 4))
    for shape in ((3, 7, 4), (5, 2, 4)):
        x = normal(rng, *shape)
        assert_same(model(x), peer.run(None, {"x": x}))


def test_a_branch_on_a_size_takes_one_guard(rng):
    proto = model_of(
        MODELS["branch"].replace("Equal(n, one)", "Less(n, b)").replace("Squeeze", "Unsqueeze")
    )
    model = npujit.load(proto)
    assert guards_of(model, normal(rng, 3, 7, 4)) == ["n >= b"]
    assert [model(normal(rng, 3, n, 4))[0].ndim for n in (7, 2)] == [3, 4]


# In float16, each would overflow, or be rounded at another place, if it were not a constant.
CONSTANT_LIKE = {
    "scale": MODELS["scale"],
    "table": """r = Range(zero, n, one) f = Cast<to = 1>(r) large = Mul(f, big) p = Div(large, big)
        column = Unsqueeze(p, second) y = Add(x, column)""",
    "mask": """r = Range(zero, n, one) is_late = Greater(r, one) f = Cast<to = 1>(is_late)
        m = Mul(f, lowest) column = Unsqueeze(m, second) y = Add(x, column)""",
    "filled": "m = ConstantOfShape<value = float[1] {1e30}>(s) y = Mul(x, m)",
}


@pytest.mark.parametrize("toolchain", ["atc", "none"])
@pytest.mark.parametrize("nodes", CONSTANT_LIKE.values(), ids=CONSTANT_LIKE)
def test_what_sizes_alone_give_has_a_constants_numerics(rng, nodes, toolchain):
    proto = model_of(nodes, big=np.float32(1e6), lowest=np.float32(-3e38))
    policy, x = npujit.Policy("force_fp16", toolchain=toolchain), normal(rng, 3, 7, 4)
    static = npujit.load(proto, policy=policy, input_shapes={"x": x.shape})
    np.testing.assert_array_equal(npujit.load(proto, policy=policy)(x)[0], static(x)[0])
