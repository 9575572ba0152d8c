"""Random programs on operands large enough for the fast paths, which small tests never reach.

NumPy is the reference, and small whole numbers keep every sum exact in any order.
"""

import numpy as np
import pytest

import npujit
from npujit import lax
from npujit import numpy as xp
from tests.support import assert_like_numpy


class Case:
    """Draws a program's arguments, and its parts: functions of the list of those arguments."""

    def __init__(self, seed):
        self.rng, self.args = np.random.default_rng(seed), []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def near(self, *sizes):
        return max(1, self.pick(*sizes) + self.pick(0, 0, 0, 1, -1, 3))

    def argument(self, value):
        position = len(self.args)
        self.args.append(value)
        return lambda args: args[position]

    def numbers(self, shape, dtype, most=2):
        return self.rng.integers(-most, most + 1, shape, np.int16).astype(dtype)

    def array(self, shape, dtype, most=2):
        """A value of this shape, which reaches its user through a view or two."""

        def changed(extent):
            stored = (*shape[:axis], extent, *shape[axis + 1 :])
            if self.rng.random() < 0.2:
                return self.array(stored, dtype, most)
            return self.argument(self.numbers(stored, dtype, most))

        axis = int(self.rng.integers(len(shape)))
        length, before = shape[axis], (slice(None),) * axis
        kinds = "plain plain plain turned turned turned constant computed joined"
        match self.pick(*kinds.split(), "sliced", "reversed", "broadcast", "gathered", "shifted"):
            case "plain":
                return changed(length)
            case "turned":
                order = [*range(len(shape))]
                order.append(order.pop(max(len(shape) - self.pick(2, 2, 3), 0)))
                x = self.argument(self.numbers([shape[a] for a in order], dtype, most))
                return lambda args: x(args).transpose(*np.argsort(order).tolist())
            case "constant":
                value = self.numbers(shape, dtype, most)
                return lambda args: value
            case "computed":
                x = changed(length)
                return lambda args: np.maximum(x(args), np.zeros((), dtype))
            case "joined":
                x, y = changed(length - length // 3), changed(1)
                return lambda args: np.concatenate(
                    [x(args), y(args).repeat(length // 3, axis)], axis
                )
            case "sliced":
                step = self.pick(1, 2)
                x = changed(3 + length * step)
                return lambda args: x(args)[*before, 3::step]
            case "reversed":
                x = changed(length)
                return lambda args: np.flip(x(args), axis)
            case "broadcast":
                x = changed(1)
                return lambda args: np.broadcast_to(x(args), shape)
            case "gathered":
                x, indices = changed(7), self.argument(self.rng.integers(7, size=length))
                return lambda args: xp.take(x(args), indices(args), axis)
        x, start = changed(length + 5), self.argument(np.int32(3))
        return lambda args: lax.dynamic_slice(
            x(args), [start(args) if a == axis else 0 for a in range(len(shape))], shape
        )

    def finished(self, value, shape, dtype):
        """`value` with an epilogue."""
        other, row = self.array(shape, dtype), self.array(shape[-1:], dtype)
        finish = self.pick(
            lambda y, args: y,
            lambda y, args: y,
            lambda y, args: np.maximum(y + row(args), 0),
            lambda y, args: (y, y * other(args)),
            lambda y, args: (y > other(args), y.astype(np.float64)),
            lambda y, args: (y + other(args)).T,
            lambda y, args: (y + other(args)).reshape(-1)[::-1],
            lambda y, args: np.stack([y + other(args), y * other(args)], -1),
            lambda y, args: np.pad(y, 1),
            lambda y, args: y * y.max(-1, keepdims=True),
            lambda y, args: y.astype(np.int32).astype(np.int8) + 1,
            lambda y, args: xp.asarray(other(args)).at[::2].add(y[::2].astype(dtype)),
            lambda y, args: xp.asarray(other(args)).at[0].set(y[-1].astype(dtype)),
        )
        return lambda args: finish(value(args), args)

    def controlled(self, part):
        """`part` inside control flow or a transformation, with the same result."""
        flag = self.argument(np.True_)

        def zeros(args):
            return npujit.tree.map(xp.zeros_like, part(args))

        def accumulated(args):
            def step(_, total):
                return npujit.tree.map(xp.add, total, part(args))

            return lax.fori_loop(0, 2, step, zeros(args))

        def mapped(args):
            return npujit.vmap(lambda x: part([x, *args[1:]]))(
                xp.stack([args[0], np.flip(args[0])])
            )

        def branched(args):
            return lax.cond(flag(args), lambda: part(args), lambda: zeros(args))

        return self.pick(part, part, part, part, accumulated, mapped, branched)


def product(case):
    sizes = case.pick(
        ((1, 2, 3, 7, 13), (300, 1024, 2050), (512, 1100)),  # few rows
        ((300, 2050), (64, 513, 1030), (1, 2, 3, 5)),  # few columns
        ((4, 16, 64, 90), (2048, 4100, 9001), (4, 30, 90)),  # deep
        ((128, 400, 1030), (1, 8, 64, 128), (64, 250, 530)),  # shallow
        ((30, 100, 400), (130, 384, 1024), (100, 256, 520)),
    )
    rows, depth, columns = (case.near(*each) for each in sizes)
    batch, dtype = case.pick((), (), (), (2,), (2, 1)), case.pick("f4", "f4", "f4", "f8")
    if rows * depth * columns < 2**23:
        dtype = case.pick(dtype, dtype, "i4", "i1", "f2", "i8", "?")
    a = case.array((*batch, rows, depth), dtype)
    b = case.array((*case.pick((), batch), depth, columns), dtype)
    return case.finished(lambda args: a(args) @ b(args), (*batch, rows, columns), dtype)


def reduction(case):
    length = case.near(3, 8, 17, 100, 256, 1000, 8192, 2**16)
    rows = case.near(2**18 // length + 1, 2**19 // length)
    shape = case.pick(
        (rows, length), (length, rows), (rows // 5 + 1, 5, length), (3, rows // 3 + 1, length)
    )
    axes = case.pick((-1,), (-1,), (-1,), (0,), (1,), (-2, -1), (0, -1))
    dtype = case.pick("f4", "f4", "f8", "f2", "i4", "i1", "u2", "?")
    x, y = case.array(shape, dtype), case.array(case.pick(shape, shape[-1:]), dtype)
    fold = case.pick(
        lambda x, y: x.sum(axes, np.float32 if dtype == "f2" else None),
        lambda x, y: (x * y).sum(axes, np.float32 if dtype == "f2" else None),
        lambda x, y: (x + y).max(axes),
        lambda x, y: np.minimum(x, y).min(axes),
        lambda x, y: (x != y).all(axes),
        lambda x, y: np.argmax(x + y, axes[0]),
    )
    result = np.shape(fold(*[np.zeros(shape, dtype)] * 2)) or (1,)
    return case.finished(lambda args: fold(x(args), y(args)).reshape(result), result, "i4")


def elementwise(case):
    shape = tuple(
        map(case.near, case.pick((64, 64), (4, 2000), (500, 130), (5, 70, 66), (70, 9, 65)))
    )
    dtype = case.pick("f4", "f8", "f2", "i1", "i8", "?")
    x, y = case.array(shape, dtype), case.array(shape, dtype)
    combine = case.pick(
        lambda x, y: x + y,
        lambda x, y: np.maximum.accumulate(x, 0) * y,
        lambda x, y: x * y + np.roll(x, 5, -1),
    )
    return case.finished(lambda args: combine(x(args), y(args)), shape, dtype)


def sort(case):
    count, rows = case.pick(1, 2, 5, 17), case.pick(1, 3)
    length, axis = case.near(64 * count, 200 * count, 5000), case.pick(0, 1)
    shape = (rows, length) if axis else (length, rows)
    dtype = case.pick("f4", "f8", "f2", xp.bfloat16, "i1", "u1", "i8", "u8", "?")
    x = case.array(shape, dtype, case.pick(1, 100, 5000))
    if np.dtype(dtype).kind not in "iub":
        for special in (np.nan, -0.0, np.inf, -np.inf):
            for arg in (arg for arg in case.args if arg.dtype == dtype):
                arg[case.rng.random(arg.shape) < case.pick(0, 0.001, 0.5)] = special
    end = case.pick(np.s_[:count], np.s_[-count:], np.s_[: -count - 1 : -1], np.s_[count::-2])
    taken, descending = (slice(None),) * axis + (end,), case.pick(False, True)
    return case.pick(
        lambda args: xp.argsort(x(args), axis, descending=descending)[taken],
        lambda args: xp.sort(x(args), axis)[taken],
        lambda args: lax.top_k(x(args), count, axis=axis),
    )


def attention(case):
    """Weights of zero or one stand in for a softmax, which is not exact."""
    queries, keys = (
        case.near(size) for size in case.pick((128, 1100), (700, 400), (3, 50000), (512, 512))
    )
    batch = case.pick((2,), (3, 1), (2, 2))
    depth, width = case.near(2, 16, 64), case.near(1, 16, 70)
    dtype, shared = case.pick("f4", "f4", "f8"), case.pick(batch, batch, (*batch[:-1], 1), ())
    q, k = case.array((*batch, queries, depth), dtype), case.array((*shared, depth, keys), dtype)
    v = case.array((*shared, keys, width), dtype)
    bias = case.array(case.pick((keys,), (queries, keys), (*batch, 1, keys)), dtype)

    def attend(args):
        scores = q(args) @ k(args) + abs(bias(args))
        return (scores >= scores.max(-1, keepdims=True) - 3).astype(dtype) @ v(args)

    return case.finished(attend, (*batch, queries, width), dtype)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))]
)
@pytest.mark.parametrize("kind", [product, reduction, elementwise, sort, attention])
def test_large_programs_match_numpy(kind, seed):
    case = Case(seed)
    program = case.controlled(kind(case))
    if kind is not attention and seed % 2:  # checked kernels are never tiled
        npujit.device_context.ascend.op_debug.debug_option("oom")
    assert_like_numpy(lambda *args: program(args), *case.args)
