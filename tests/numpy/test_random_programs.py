"""Random NumPy programs, compiled, against NumPy itself.

To search for longer: `NPUJIT_TEST_PROGRAMS=5000 pytest THIS_FILE --hypothesis-seed=1`.

Results must be exact, so that a wrong element cannot hide in a tolerance. Inputs are therefore
multiples of 1/4, and a step that is inexact enough to depend on the order of summation, on a fused
multiply-add or on an elementary function's last bit is compared loosely and not built upon.
"""

import os
from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import npujit
from tests.numpy.expressions import assert_same, numpy_result

DTYPES = ["f4", "f4", "f4", "f8", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"]
LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 67, 130, 300, 0]
MOST_ELEMENTS = 150_000
LAYOUTS = [lambda x: x, np.asfortranarray, np.flip, lambda x: x.astype(x.dtype.newbyteorder())]

# In these, x is a recent value, y broadcasts against it, and z is any value. The other fields are
# drawn to fit x. Many steps still do not fit, and those that NumPy refuses are left out.
ELEMENTWISE = """
    {x} + {y}; {x} - {y}; {x} + {y}[..., ::-1]; {x} // {y}; {x} % {y}; np.fmod({x}, {y}); {x} * 2
    np.maximum({x}, {y}); np.minimum({x}, {y}); np.fmax({x}, {y}); np.clip({x}, 1, {y}); {x} + 1
    {x} < {y}; {x} == {y}; {x} >= {small}; {x} & {y}; {x} ^ {y}; ~{x}; {x} << abs({y}); {x} >> 3
    -{x}; abs({x}); np.sign({x}); np.floor({x}); np.rint({x}); np.isnan({x}); {x} // {small}
    np.where({x} > {y}, {x}, {small}); np.where({y}, {x}, {y}); np.logical_or({x}, {y}); {x} / 4
    np.nan_to_num({x}, posinf=9, neginf=0); np.clip(np.nan_to_num({x}), 0, 99).astype('{dtype}')
    ({x} if {x}.dtype.kind != 'f' else {x} > 0).astype('{dtype}')
"""
VIEWS = """
    {x}[{slices}]; {x}[{slices}]; {x}.T; {x}.swapaxes({axis}, -1); np.flip({x}, {axis}); {x}.ravel()
    {x}.reshape({shape}); {x}.reshape(-1, {x}.shape[-1]); np.expand_dims({x}, {axis}); {x}[..., -1]
    np.broadcast_to({x}, (3, *{x}.shape)); np.repeat({x}, 2, {axis}); np.tile({x}, 2); {x}[0]
    np.diagonal({x}, {small}); np.lib.stride_tricks.sliding_window_view({x}, 2, {axis})
"""
MOVES = """
    np.concatenate([{x}, {x}[{slices}], {x}], {axis}); np.concatenate([{x}, {y}], {axis})
    np.stack([{x}, {y}, -{x}], {axis}); np.roll({x}, {small}, {axis}); np.pad({x}, (1, 2))
    np.pad({x}, (2, 0), 'reflect'); np.tril({x}, {small}); np.sort({x}, {axis}); np.diff({x})
    np.argsort({x}, {axis}, stable=True); np.searchsorted(np.sort({z}, None), {x})
    np.take({x}, positions({z}, {x}.shape[{axis}]), {axis}); {x}[positions({z}, len({x}))]
    np.take_along_axis({x}, positions({y}, {x}.shape[{axis}]), {axis})
    {x}[positions({y}, len({x})), ..., positions({y}, {x}.shape[-1])]
    update({x}, np.s_[{slices}], 'set', {x}[{slices}][..., ::-1])
    update({x}, np.s_[{slices}], 'max', {x}.max()); update({x}, {x} > 1, 'set', 0)
    update({x}, np.s_[..., positions({z}.ravel()[:20], {x}.shape[-1])], 'min', 1)
    update({x}, positions({x}.max(axis=tuple(range(1, {x}.ndim))), len({x})), 'set', {x})
"""
SELECTING_REDUCTIONS = """
    {x}.max({axes}); {x}.min({axes}); {x}.any({axes}); {x}.all({axes}); {x}.argmax({axis})
    {x}.argmin(); {x} - {x}.max({axis}, keepdims=True); np.maximum.accumulate({x}, {axis})
"""
SUMS = """
    {x}.sum({axes}); {x}.sum({axes}); {x}.cumsum({axis}); {x} * {y}; {x} * {y}; np.square({x})
    {x}.sum({axis}, keepdims=True); {x} @ {y}.swapaxes(-1, -2); {x}.swapaxes(-1, -2) @ {y}
    {x} @ {z}; {x} @ np.resize({z}, ({x}.shape[-1], {length})); {x} @ {x}.ravel()[:{x}.shape[-1]]
    np.tensordot({x}, {y}, ({axis}, {axis})); np.einsum('...ij,...ij->...j', {x}, {y})
    update({x}, positions({x}.max(axis=tuple(range(1, {x}.ndim))), len({x})), 'add', {x})
"""
INEXACT = """
    np.tanh({x}); np.exp(np.minimum({x}, 9)); np.sqrt({x}); np.log({x}); np.sin({x}); {x} / {y}
    np.arctan2({x}, 3); {x}.mean({axes}); np.logaddexp({x}, {y})
"""
TEMPLATES = [
    [step.strip() for line in group.strip().splitlines() for step in line.split(";")]
    for group in (ELEMENTWISE, VIEWS, MOVES, SELECTING_REDUCTIONS, SUMS, INEXACT)
]
*_, SUM_TEMPLATES, INEXACT_TEMPLATES = TEMPLATES


def positions(x, length):
    """Valid indices, some of them negative, that depend on the data."""
    if length == 0:
        raise IndexError("An empty axis has none.")
    return np.clip(np.nan_to_num(x * 1.0), -99, 99).astype(np.int32) % (2 * length) - length


def update(x, index, how, values):
    if not isinstance(x, np.ndarray | np.generic):
        return getattr(x.at[index], how)(values)
    result = np.array(x)
    if how == "set":
        result[index] = values
    else:
        {"add": np.add, "max": np.maximum, "min": np.minimum}[how].at(result, index, values)
    return result


def run(steps, values):
    scope = {"np": np, "positions": positions, "update": update}
    scope |= {f"v{number}": value for number, value in enumerate(values)}
    for number, step in enumerate(steps, len(values)):
        scope[f"v{number}"] = eval(step, scope)
    return [scope[f"v{number}"] for number in range(len(values) + len(steps))]


def magnitude(x):
    """The largest finite one, or infinity if some element is no multiple of 1/16."""
    finite = np.abs(x[np.isfinite(x)].astype(float))
    return np.inf if (finite * 16 % 1).any() else finite.max(initial=0)


def is_exact_in_any_order(result, operands):
    """Whether every product and partial sum fits float32. NumPy's float16 sums round sooner."""
    if result.dtype.kind != "f":
        return True
    terms = max(max(x.size for x in operands) / max(result.size, 1), *np.shape(operands[0]), 1)
    if result.dtype == np.float16:
        return terms * max(map(magnitude, operands)) ** 2 < 2**3
    return terms * max(map(magnitude, operands)) ** 2 < 2**16


def is_too_large(step, values):
    """Asked before NumPy runs it, since a product or a lookup can be gigabytes."""
    try:
        return (
            npujit.eval_shape(lambda *values: run([step], values)[-1], *values).size > MOST_ELEMENTS
        )
    except (ValueError, TypeError, IndexError):
        return False


def make_input(random, shape):
    dtype, rng = np.dtype(random.choice(DTYPES)), np.random.default_rng(random.getrandbits(32))
    values = np.array(rng.integers(-8, 9, shape) / (4 if dtype.kind == "f" else 1))
    values = (abs(values) if dtype.kind == "u" else values).astype(dtype)
    if dtype.kind != "b" and random.random() < 0.3:
        limits = [np.nan, np.inf, -np.inf, -0.0] if dtype.kind == "f" else None
        edges = np.array(limits or [np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        values = np.where(rng.random(shape) < 0.05, rng.choice(edges, shape), values)
    return random.choice(LAYOUTS)(np.asarray(values)) if shape else values


def draw_fields(random, values, usable):
    x = random.choice(usable[-3:] if random.random() < 0.7 else usable)
    shape = values[x].shape

    def broadcasts(other):
        return all(n in (1, m) for n, m in zip(other[::-1], shape[::-1], strict=False))

    def a_slice(length):
        start, stop = (random.choice(["", "", random.randint(-length, length)]) for _ in "ab")
        return f"{start}:{stop}:{random.choice([1, 1, 1, 2, 3, -1, -2])}"

    axes = tuple(axis for axis in range(len(shape)) if random.random() < 0.5)
    return {
        "x": x,
        "y": random.choice([n for n in usable if broadcasts(values[n].shape)]),
        "z": random.choice(usable),
    }, {
        "axis": random.randrange(max(len(shape), 1)),
        "axes": f"axis={axes or None}, keepdims={random.random() < 0.5}",
        "slices": ", ".join(map(a_slice, shape)) or "...",
        "shape": random.sample(shape, len(shape)),
        "small": random.randint(-3, 3),
        "length": random.choice(LENGTHS),
        "dtype": random.choice(DTYPES),
    }


class Program(NamedTuple):
    inputs: list
    steps: list
    outputs: list  # positions among the inputs, then the steps
    inexact: set


def make_program(random, length):
    shape = [
        random.choice(LENGTHS[: random.choice([6, 15, 16])]) for _ in range(random.randint(1, 4))
    ]
    while np.prod([max(n, 1) for n in shape]) > MOST_ELEMENTS:
        shape.pop()
    smaller = [n if random.random() < 0.6 else 1 for n in shape][random.randint(0, len(shape)) :]
    inputs = [make_input(random, each) for each in (smaller, shape, shape)]
    values, steps, inexact, unread = [*map(np.asarray, inputs)], [], set(), set()
    for _ in range(length):
        usable = [number for number in range(len(values)) if number not in inexact]
        names, fields = draw_fields(random, values, usable)
        template = random.choice(random.choices(TEMPLATES, [6, 5, 4, 2, 4, 1])[0])
        names = {name: number for name, number in names.items() if f"{{{name}}}" in template}
        operands = [values[number] for number in names.values()]
        step = template.format(**fields, **{name: f"v{n}" for name, n in names.items()})
        if len(names) > 1 and is_too_large(step, values):
            continue
        try:
            result = np.asarray(numpy_result(run, [step], values)[-1])
        except (ValueError, TypeError, IndexError, OverflowError):
            continue
        needs_exact_sums = template in SUM_TEMPLATES or ".mean" in template
        if (
            result.size > MOST_ELEMENTS
            or result.ndim > 5
            or (needs_exact_sums and not is_exact_in_any_order(result, operands))
        ):
            continue
        if template in INEXACT_TEMPLATES:
            inexact.add(len(values))
        unread = unread - {*names.values()} | {len(values)}
        steps.append(step)
        values.append(result)
    outputs = sorted(unread | {random.randrange(len(values))})
    return Program(inputs, steps, outputs, inexact)


@settings(
    max_examples=int(os.environ.get("NPUJIT_TEST_PROGRAMS", 25)),
    derandomize="NPUJIT_TEST_PROGRAMS" not in os.environ,
    suppress_health_check=list(HealthCheck),
)
@given(st.randoms(use_true_random=True), st.integers(1, 24))
def test_random_program(random, length):
    inputs, steps, outputs, inexact = make_program(random, length)
    described = [f"{x.dtype.str}{list(x.shape)}" for x in inputs] + steps
    note("\n".join(f"v{number} = {text}" for number, text in enumerate(described)))

    def program(*values):
        results = run(steps, values)
        return [results[number] for number in outputs]

    wanted = numpy_result(program, *inputs)
    for number, got, want in zip(outputs, npujit.jit(program)(*inputs), wanted, strict=True):
        tolerance = None if number in inexact else 0
        note(f"Comparing v{number}")
        assert_same(got, want.astype(want.dtype.newbyteorder("=")), tolerance, tolerance)
