import functools
import itertools
import re

import mpmath
import numpy as np
import pytest

import npujit
from npujit.lowering import cpus
from npujit.lowering.llvm.math import FUNCTIONS
from npujit.lowering.llvm.writer import Vec, Writer
from npujit.runtime.native import toolchain
from tests.support import ROOT
from tools.measure_accuracy import BINARY, reference, samples, traceable, ulp_errors

SIZE = 2**13  # of every call to `compute`, so that a function compiles once for each CPU
_ROW = re.compile(r"^\| `(\w+)` \| ([\d.]+) \|[^|]+\| ([\d.]+) \|", re.MULTILINE)
BOUNDS = {
    name: {np.float32: float(single), np.float64: float(double)}
    for name, single, double in _ROW.findall((ROOT / "docs/accuracy.md").read_text())
}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    if np.finfo(request.param).nmant == np.finfo(np.longdouble).nmant:
        pytest.skip("the reference needs a long double that is wider than float64")
    return request.param


def compute(name, *operands):
    padded = [np.resize(x, SIZE) for x in operands]
    return np.asarray(npujit.jit(traceable(name))(*padded))[: len(operands[0])]


@functools.cache
def samples_and_reference(name, dtype):
    operands = samples(name, dtype, SIZE, seed=1000)
    return operands, reference(name, *operands)


def edge_cases(name, dtype):
    info = np.finfo(dtype)
    tiny, top, whole = info.smallest_subnormal, np.log(info.max), 2.0**info.nmant
    sizes = [0, tiny, 3 * tiny, info.smallest_normal, info.eps, 0.5, 1 - info.epsneg, 1]
    sizes += [1 + info.eps, 1.5, 2, 3, whole / 2 + 0.5, whole + 1, 2 * whole - 1, 2 * whole + 2]
    sizes += [top - 0.1, top + 0.1, top + 0.6, top + 0.8, -np.log(tiny), 0.8 - np.log(tiny)]
    sizes += [info.max**0.5, info.max / 2, info.max * 0.7, info.max, np.inf, np.nan]
    values = [*sizes, *(-float(size) for size in sizes)]
    return np.array([*itertools.product(values, repeat=2 if name in BINARY else 1)], dtype).T


def assert_within_bound(name, operands, got, exact):
    errors = ulp_errors(got, exact)
    worst = errors.argmax()
    assert errors[worst] <= BOUNDS[name][got.dtype.type], (name, [x[worst] for x in operands])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_errors_are_within_the_documented_bound(name, dtype, each_cpu):
    operands, exact = samples_and_reference(name, dtype)
    assert_within_bound(name, operands, compute(name, *operands), exact)

    operands = edge_cases(name, dtype)
    got, exact = compute(name, *operands), reference(name, *operands)
    assert_within_bound(name, operands, got, exact)
    numbers = ~np.isnan(exact)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(exact[numbers]))
    np.testing.assert_array_equal(got[exact == 0], 0)


def test_angles_next_to_multiples_of_a_quarter_turn(dtype, each_cpu):
    """In each binade, continued fractions find the float that leaves the smallest remainder."""
    info, angles = np.finfo(dtype), []
    with mpmath.workprec(1400):
        for exponent in [
            *range(-info.nmant, 40),
            *range(40, info.maxexp - info.nmant - 1, 17),
            797,
        ]:
            rest, before, mantissa = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent)), 0, 1
            while (following := int(1 / rest) * mantissa + before) < 2 ** (info.nmant + 1):
                rest, before, mantissa = mpmath.frac(1 / rest), mantissa, following
            angles.append(mantissa * 2.0**exponent)
    x = np.array([angle for angle in angles if angle < float(info.max)], dtype)
    for name in ("sin", "cos", "tan"):
        with mpmath.workprec(100):
            exact = np.array([str(getattr(mpmath, name)(float(v))) for v in x], np.longdouble)
        assert_within_bound(name, [x], compute(name, x), exact)


def test_results_that_are_floats_come_out_exactly(dtype, each_cpu):
    def assert_exact(name, *operands, want):
        got = compute(name, *(np.array(x, dtype) for x in operands))
        np.testing.assert_array_equal(got, np.array(want, dtype), err_msg=name)

    info = np.finfo(dtype)
    doublings = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_exact("power", [2] * len(doublings), doublings, want=np.ldexp(1.0, doublings))
    assert_exact("log2", np.ldexp(1.0, doublings), want=doublings)
    pairs = itertools.product(range(-60, 61), range(40))
    bases, exponents, powers = zip(
        *((b, e, b**e) for b, e in pairs if abs(b**e) < 2 ** (info.nmant + 1)), strict=True
    )
    assert_exact("power", bases, exponents, want=powers)
    assert_exact("power", np.arange(999) ** 2, [0.5] * 999, want=np.arange(999))
    decades = range(-30, 31)
    assert_exact("log10", [float(f"1e{n}") for n in decades], want=decades)
    assert_exact("hypot", [3, 5, 0.1], [4, -12, 0], want=[5, 13, 0.1])
    for name in ("exp", "cos", "cosh"):
        assert_exact(name, [0], want=[1])
    assert_exact("sin", [np.pi / 2], want=[1])
    assert_exact("cos", [np.pi], want=[-1])
    assert_exact("arccos", [0, -1], want=[np.pi / 2, np.pi])
    assert_exact("arctan", [1, np.inf], want=[np.pi / 4, np.pi / 2])


@pytest.mark.parametrize(("name", "saturated_from"), [("erf", 6), ("tanh", 20)])
def test_sigmoids_reach_one_and_never_pass_it(name, saturated_from, dtype, each_cpu):
    x = np.geomspace(2, 3 * saturated_from, SIZE, dtype=dtype)
    got = compute(name, x)
    assert got.max() == 1 and (got[x >= saturated_from] == 1).all()
    np.testing.assert_array_equal(compute(name, -x), -got)


@pytest.mark.parametrize("lanes", [13, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3))])
def test_a_result_depends_on_neither_its_neighbours_nor_their_number(lanes, dtype, rng):
    operands = [samples_and_reference(name, dtype)[0] for name in FUNCTIONS]
    wanted = [compute(name, *xs) for name, xs in zip(FUNCTIONS, operands, strict=True)]
    compute_all = npujit.jit(
        lambda picked: [traceable(name)(*xs) for name, xs in zip(FUNCTIONS, picked, strict=True)]
    )
    for picks in rng.integers(SIZE, size=(30, lanes)):
        results = compute_all([[x[picks] for x in xs] for xs in operands])
        for name, got, want in zip(FUNCTIONS, results, wanted, strict=True):
            np.testing.assert_array_equal(got, want[picks], err_msg=name)


@pytest.mark.parametrize("family", cpus.FAMILIES)
@pytest.mark.parametrize("lanes", [1, 5, pytest.param(64, marks=pytest.mark.slow)])
def test_code_for_every_cpu_calls_no_library(family, lanes, dtype):
    cpu = cpus.named(cpus.FAMILIES[family].names[0])
    for name, function in FUNCTIONS.items():
        out = Writer(cpu)
        x, y = (Vec(out, register, np.dtype(dtype), lanes) for register in ("%x", "%y"))
        out.emit(f"ret {function(x, y) if name in BINARY else function(x)}")
        module = out.module(out.function(f"define {x.type} @{name}.vector({x}, {y})"))
        assembly = toolchain.assembly(module, cpu.target)
        assert not re.findall(r"^\s+(?:call|bl)\w?\s.*", assembly, re.MULTILINE), name
