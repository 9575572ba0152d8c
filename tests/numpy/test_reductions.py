"""Reductions, statistics, running totals and sorting."""

import pytest

import npujit
from npujit import numpy as xp
from tests.numpy.expressions import INPUTS, check, check_ours, each


@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "prod",
        "max",
        "min",
        "mean",
        "var",
        "std",
        "any",
        "all",
        "median",
        "nansum",
        "nanprod",
        "nanmax",
        "nanmin",
        "nanmean",
        "nanvar",
        "nanstd",
        "nanmedian",
        "count_nonzero",
        "ptp",
    ],
)
def test_axes_dtypes_and_nan(name):
    calls = [
        "t",
        "t, (2, 0), keepdims=True",
        "holes, 1",
        "gaps, -1",
        "i8",
        "u8, 0",
        "empty, 1",
        "s",
    ]
    check(", ".join(f"xp.{name}({arguments})" for arguments in calls))


@each("""
    b.sum(0), b.prod(), b.mean(1), b.max(), u64.sum()
    i8.sum(dtype="i1"), m.sum(dtype="f8"), s.sum(0)
    m.sum(where=b), m.sum(1, initial=2), m.max(0, initial=0, where=b), i.min(initial=-9), m.sum(())
    empty.sum(0), empty.prod(), empty.mean(0), empty.max(0, initial=1), empty.any(0), empty.all()
    m.mean(0, where=b), m.var(1, ddof=1), xp.std(m, correction=1), m.var(where=b), i.mean(dtype=int)
    v.var(ddof=7), xp.nanvar(holes, 1, ddof=3)
    xp.var(m, 1, mean=m.mean(1, keepdims=True)), h.mean(), h.std(0)
    b.any(1, where=b[0]), xp.all(m, where=b), xp.amax(m)
    xp.amin(m, 0), xp.nanmax(holes, 1, initial=0)
    t.argmax(), t.argmin(1), xp.argmax(t, keepdims=True)
    t.argmin(-1, keepdims=True), s.argmax(), h.argmax(0)
    holes.argmax(1), holes.argmin(0), xp.nanargmax(gaps, 1)
    xp.nanargmin(gaps), u64.argmax(), b.argmin(1)
    xp.average(m), xp.average(m, 1, v)
    xp.average(i, weights=abs(i), returned=True), xp.average(t, (2, 1), d.T**2)
    xp.cov(m), xp.cov(v, w, bias=True), xp.cov(m, rowvar=False, ddof=2), xp.corrcoef(m), xp.cov(v)
    xp.quantile(d, 0.3), xp.quantile(t, [0, 0.5, 1], (0, 2), keepdims=True)
    xp.percentile(i, [10, 95], 1)
    [xp.quantile(x, [0.1, 0.25, 0.8], -1, method=how)
        for how in ("lower", "higher", "nearest", "midpoint") for x in (d, i)]
    xp.nanquantile(gaps, 0.4, 1), xp.nanpercentile(gaps, [5, 50])
    xp.quantile(gaps, 0.5, 1), xp.percentile(m, 30)
    xp.median(square, 0), xp.median(empty, 0), xp.median(i, 0), xp.median(h, 1)
    xp.histogram(d), xp.histogram(m, 4, (-1, 1), density=True)
    xp.histogram(i, [-3, 0, 1, 4], weights=d)
    xp.bincount(u8, minlength=256), xp.bincount(abs(i[0]), v, 6), xp.bincount(b[0], minlength=2)
    m.cumsum(), t.cumsum(1), xp.cumprod(i8), xp.cumprod(m, 0)
    xp.cumsum(s), empty.cumsum(0), u8.cumsum(dtype="u1")
    xp.cumulative_sum(m, axis=1, include_initial=True), xp.cumulative_prod(k, include_initial=True)
    xp.nancumsum(holes, 1), xp.nancumprod(holes)
    xp.diff(m), xp.diff(t, 2, 1), xp.diff(b), xp.diff(u8)
    xp.diff(m, prepend=0), xp.diff(v, append=w), xp.diff(v, 9)
    xp.add.reduce(t), xp.multiply.reduce(i8)
    xp.maximum.reduce(t, (0, 1)), xp.add.reduce(i8, dtype="i1")
    xp.logical_or.reduce(i, 1), xp.logical_and.reduce(b, None)
    xp.logical_xor.reduce(b), xp.fmax.reduce(holes, 1)
    xp.bitwise_and.reduce(u8 | 3), xp.bitwise_or.reduce(i, keepdims=True)
    xp.logaddexp.reduce(m, 1), xp.fmin.reduce(u8)
    xp.add.accumulate(m), xp.maximum.accumulate(gaps, 1)
    xp.logical_or.accumulate(b), xp.bitwise_xor.accumulate(u8)
    xp.sort(m), xp.sort(t, 0), xp.sort(m, None), xp.sort(left)
    xp.sort(u64), xp.sort(b), xp.sort(h), xp.sort(empty, 0)
    xp.argsort(left, stable=True), i.argsort(0, kind="stable")
    xp.argsort(m, None), xp.lexsort((i[0], i[1] // 3))
    xp.partition(v, 3)[3], xp.argpartition(m, -2)[:, -2]
    [xp.searchsorted(xp.sort(left)[:size], right, side)
        for size in (0, 1, 100, 144) for side in ("left", "right")]
    xp.searchsorted(v, m, sorter=v.argsort())
    xp.searchsorted(xp.sort(u8), 300), xp.sort(k).searchsorted(i)
    xp.digitize(m, xp.sort(v)), xp.digitize(i, xp.sort(k)[::-1], True)
    xp.isin(i, k), xp.isin(left, [0, np.nan], invert=True)
    xp.interp(m, xp.sort(v), w), xp.interp(left, [0, 1, 1, 3], [1, 2, 5, 0], -1, 9)
    xp.interp(m * 4, v, w, period=3)
    xp.cov(m, aweights=v * v), xp.cov(m, ddof=2, fweights=np.arange(len(w)), aweights=abs(w))
    xp.gradient(m), xp.gradient(i, 2, axis=1, edge_order=2)
    xp.gradient(d, xp.cumsum(abs(d[0])), axis=1, edge_order=2)
    xp.trapezoid(m), xp.trapezoid(m, v), xp.trapezoid(m, d, axis=0)
    xp.vander(v), xp.vander(k, 6, True), xp.vander(u8, 1), xp.vander(k, 0), xp.vander(empty[:, 0])
    xp.ediff1d(m), xp.ediff1d(i8, i8[:2], i8[0]), xp.ediff1d(v, 1, [2, 3]), xp.ediff1d(s)
    xp.unwrap(5 * m), xp.unwrap(9 * d, 5, 0), xp.unwrap(i), xp.unwrap(empty, axis=0)
    xp.unwrap(i, period=4), xp.unwrap(i, period=3), xp.unwrap(k, period=4.0), xp.unwrap(d, period=f)
    xp.polyval(k, m), xp.polyval([1.5, 2], v)
    [how(*pair, mode) for how in (xp.convolve, xp.correlate)
        for pair in ((v, w[:4]), (w[:4], v)) for mode in ("full", "same", "valid")]
""")
def test_like_numpy(expression):
    check(expression)


def test_bincount_takes_a_length_as_in_jax():
    check_ours("xp.bincount(abs(k), length=5)", "np.bincount(abs(k), minlength=5)")


def test_descending_order_is_stable():
    check_ours(
        "xp.argsort(i, descending=True), xp.sort(i, 0, descending=True)",
        "np.argsort(-i, stable=True), -np.sort(-i, 0)",
    )


@pytest.mark.parametrize(
    ("function", "op_types"),
    [
        (xp.sum, ["ReduceSum"]),
        (xp.mean, ["ReduceMean"]),
        (xp.square, ["Square"]),
        (lambda x: x**2, ["Pow"]),
        (xp.argmax, ["ArgMaxV2"]),
        (xp.var, ["ReduceMean", "Sub", "Square", "ReduceMean"]),
        (lambda x: x.clip(0, 1), ["ClipByValue"]),
        (xp.sort, ["Sort"]),
    ],
)
def test_op_types(function, op_types):
    graph = npujit.jit(function).lower(INPUTS["v"]).graph
    plumbing = "Data", "Const", "BroadcastTo", "Reshape"
    assert [kind for _, kind in graph.nodes(data="op_type") if kind not in plumbing] == op_types


def test_argmax_of_rows_is_one_kernel():
    assert len(npujit.jit(lambda x: (x * 2).argmax(-1)).lower(INPUTS["m"]).kernels) == 1
