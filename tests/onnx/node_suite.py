"""The node tests that come with the onnx package, and which of them are known to fail."""

import functools
import pathlib
import re
import tomllib
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from npujit import tree
from npujit.onnx import backend

GROUPS = tomllib.loads(pathlib.Path(__file__).with_name("known_failures.toml").read_text())["group"]


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # making them overflows and divides by zero
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def known_reason(case):
    name = case.name.removeprefix("test_")
    matching = (g for g in GROUPS if any(re.fullmatch(pattern, name) for pattern in g["tests"]))
    return next((group["reason"] for group in matching), None)


def _arrays(values):
    def convert(x):
        return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)

    return tree.map(convert, list(values))


def run(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        results, structure = tree.flatten(list(prepared.run(_arrays(inputs))))
        wanted, wanted_structure = tree.flatten(_arrays(outputs))
        assert structure == wanted_structure
        for got, want in zip(results, wanted, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
            else:
                # The suite's own runner allows bfloat16 two steps of its 8 bits.
                rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
                np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol)
