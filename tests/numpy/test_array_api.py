"""The array API standard, and how `Array` gets along with NumPy and Python."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import npujit
from npujit import numpy as xp
from tests.numpy.expressions import INPUTS
from tests.support import run_python

STANDARD = """
    abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2
    atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    bool broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh
    count_nonzero cumulative_prod cumulative_sum diff divide e empty empty_like equal exp
    expand_dims expm1 eye finfo flip float32 float64 floor floor_divide from_dlpack full full_like
    greater greater_equal hypot iinfo imag inf int16 int32 int64 int8 isdtype isfinite isinf isnan
    less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
    logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply nan
    negative newaxis nextafter nonzero not_equal ones ones_like permute_dims pi positive pow prod
    real reciprocal remainder repeat reshape result_type roll round searchsorted sign signbit sin
    sinh sort sqrt square squeeze stack std subtract sum take take_along_axis tan tanh tensordot
    tile tril triu trunc uint16 uint32 uint64 uint8 unique_all unique_counts unique_inverse
    unique_values unstack var vecdot where zeros zeros_like
"""
LINALG = """
    cross diagonal matmul matrix_norm matrix_power matrix_transpose outer tensordot trace vecdot
    vector_norm
"""


def test_the_standard_names_exist():
    assert set(STANDARD.split()) <= set(dir(xp))
    assert set(LINALG.split()) <= set(xp.linalg.__all__)


def test_shared_parameters_are_in_numpys_positions():
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]

    for name, ours in vars(xp).items():
        theirs = getattr(np, name, None)
        if inspect.isfunction(ours) and inspect.isfunction(getattr(theirs, "__wrapped__", None)):
            places = {parameter: number for number, parameter in enumerate(positional(theirs))}
            for number, parameter in enumerate(positional(ours)):
                assert places.get(parameter, number) == number, (name, parameter)


def test_code_written_against_the_standard_runs_eagerly_and_compiled():
    def standardise(x):
        api = x.__array_namespace__()
        ones = api.ones(x.shape[1], dtype=x.dtype, device=x.device)
        return (x - api.mean(x, axis=0) * ones) / api.std(x, axis=0, correction=1)

    x = INPUTS["m"]
    for result in standardise(xp.asarray(x)), npujit.jit(standardise)(x):
        assert isinstance(result, npujit.Array)
        np.testing.assert_allclose(result, standardise(x), atol=1e-6)


def test_inspection():
    assert xp.__array_api_version__ == "2024.12"
    assert xp.ones(1).__array_namespace__(api_version="2024.12") is xp
    with pytest.raises(ValueError, match="2019"):
        xp.ones(1).__array_namespace__(api_version="2019.01")
    info = xp.__array_namespace_info__()
    assert info.default_device() in info.devices()
    assert info.default_dtypes()["real floating"] == xp.zeros(1).dtype
    assert [*info.dtypes(kind=("bool", "real floating"))] == ["bool", "float32", "float64"]
    assert info.capabilities()["data-dependent shapes"]
    with npujit.semantics("jax"):
        assert info.default_dtypes()["real floating"] == xp.zeros(1).dtype == np.float32
        assert "int64" not in info.dtypes()
    assert xp.iinfo(xp.ones(1, "i1")).max == 127
    assert xp.result_type(xp.int8, xp.ones(1, "u1"), 1) == xp.int16


def test_scalar_types_stand_for_numpys():
    x = np.ones(2, xp.float32)
    assert x.dtype == xp.float32 == np.float32 == xp.single != xp.float64
    assert xp.float32 == x.dtype
    assert isinstance(x[0], xp.float32)
    assert np.issubdtype(xp.int8, np.integer)
    assert np.finfo(xp.float16).bits == 16
    assert xp.bfloat16 == xp.bfloat16(1).dtype == pickle.loads(pickle.dumps(xp.bfloat16))


def test_devices():
    second = npujit.devices()[1]
    x = xp.arange(3, device=second)
    assert {y.device for y in (x, x + 1, xp.zeros_like(x), xp.unique(x), x[x > 0])} == {second}
    derived = xp.take_along_axis(x, xp.argsort(x)), xp.tril(x), x.argmax(), xp.searchsorted(x, 1)
    assert {y.device for y in derived} == {second}
    assert x.to_device("cpu").device.kind == "cpu"
    np.testing.assert_array_equal(x.to_device("cpu"), x)


def test_dlpack_both_ways():
    host = np.arange(6.0).reshape(2, 3)
    x = xp.from_dlpack(host)
    host[0, 0] = 99
    np.testing.assert_array_equal(np.from_dlpack(x[:, ::-1]), [[2, 1, 0], [5, 4, 3]])
    with pytest.raises(ValueError, match="copy=False"):
        xp.from_dlpack(host, copy=False)


def test_a_traced_value_has_no_memory_to_export():
    np.testing.assert_array_equal(npujit.jit(xp.from_dlpack)(np.arange(2)), [0, 1])
    with pytest.raises(TypeError, match="DLPack needs a concrete value"):
        npujit.jit(np.from_dlpack)(np.arange(2))


def test_an_array_never_shares_memory_with_what_it_was_made_from():
    host = np.ones((2, 2))
    made = [f(host) for f in (xp.asarray, xp.ravel, xp.transpose, xp.positive, xp.flip, xp.real)]
    host[...] = 0
    assert all(x.all() for x in made)


def test_plain_numpy_treats_an_array_as_an_ndarray():
    host, x = INPUTS["square"], xp.asarray(INPUTS["square"])
    for function in np.sum, np.argmax, np.exp, np.linalg.inv, np.unique, np.median, np.transpose:
        assert type(function(x)) is type(function(host))
        np.testing.assert_array_equal(function(x), function(host))
    np.testing.assert_array_equal(np.concatenate([x, host]), np.concatenate([host, host]))
    np.testing.assert_allclose(npujit.jit(lambda y: np.dot(x, y))(host), host @ host, atol=1e-5)


def test_python_protocols():
    x = xp.asarray([1.5, 2.0])
    assert x == pytest.approx([1.5, 2.0])
    assert x[0] == pytest.approx(1.5)
    assert (x == "a", x != "a", 2 in x, 3 in x) == (False, True, True, False)
    assert (round(x[0]), f"{x[0]:.2f}", "abc"[x.argmax()]) == (2, "1.50", "b")
    assert copy.deepcopy(x) is x
    assert pickle.loads(pickle.dumps(x)).tolist() == [1.5, 2.0]
    assert pickle.loads(pickle.dumps([xp.add, xp.nanmax])) == [xp.add, xp.nanmax]


def test_bfloat16_is_imported_on_first_use():
    run_python("""
        import sys, npujit.numpy as xp
        xp.ones(2).sum()
        assert "ml_dtypes" not in sys.modules
        assert xp.ones(2, xp.bfloat16).dtype.name == "bfloat16"
    """)
