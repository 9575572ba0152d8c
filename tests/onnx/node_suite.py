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
from onnx.reference import ReferenceEvaluator

import npujit
from npujit import tree
from npujit.importers.onnx.graph import OnnxGraph
from npujit.onnx import backend

_KNOWN = tomllib.loads(pathlib.Path(__file__).with_name("known_failures.toml").read_text())
GROUPS = _KNOWN["group"]
GROUPS_ON_A_CHIP = GROUPS + _KNOWN["group_on_a_chip"]


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # making them overflows and divides by zero
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def known_group(case, device="cpu"):
    groups = GROUPS if device == "cpu" else GROUPS_ON_A_CHIP
    name = case.name.removeprefix("test_")
    matching = (g for g in groups if any(re.fullmatch(pattern, name) for pattern in g["tests"]))
    return next(matching, {})


def known_reason(case):
    return known_group(case).get("reason")


def _arrays(values):
    def convert(x):
        return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)

    return tree.map(convert, list(values))


def _on_the_chip(model):
    """The path that users take. HF32 is off, since the expected values are exact."""
    if OnnxGraph.load(model).containers:  # only the backend takes sequences and optionals
        return backend.prepare(model).run
    loaded = npujit.load(model, policy=npujit.Policy(conv_allow_hf32=False))
    return lambda inputs: tree.map(np.asarray, loaded(*inputs))


DEVICES = {"cpu": lambda model: backend.prepare(model).run, "ascend": _on_the_chip}


def run(case, device):
    """Gives the inputs, the results and the expected values of each data set."""
    prepared = DEVICES[device](case.model)
    return [
        (_arrays(inputs), list(prepared(_arrays(inputs))), _arrays(outputs))
        for inputs, outputs in case.data_sets
    ]


def _pairs_of_one_type(results, wanted):
    assert tree.structure(results) == tree.structure(wanted)
    pairs = [*zip(tree.leaves(results), tree.leaves(wanted), strict=True)]
    for got, want in pairs:
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
    return pairs


def assert_as_expected(case, inputs, results, wanted):
    for got, want in _pairs_of_one_type(results, wanted):
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
        else:
            # The suite's own runner allows bfloat16 two steps of its 8 bits.
            rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, case.atol)


def _assert_within_two_roundings(case, inputs, results, wanted):
    for got, want in _pairs_of_one_type(results, wanted):
        rounding = np.finfo(want.dtype).eps / 2 * abs(want).max()
        np.testing.assert_allclose(got, want, rtol=0, atol=2 * rounding)


def _assert_like(peer, case, inputs, results, wanted):
    feeds = {value.name: x for value, x in zip(case.model.graph.input, inputs, strict=True)}
    assert_as_expected(case, inputs, results, peer(case.model).run(None, feeds))


def _onnxruntime(model):
    from tests.onnx.models import session  # the table's tool reads this file without the peer

    return session(model)


JUDGES = {
    "types": lambda case, inputs, results, wanted: _pairs_of_one_type(results, wanted),
    "two roundings": _assert_within_two_roundings,
    "onnx.reference": functools.partial(_assert_like, ReferenceEvaluator),
    "onnxruntime": functools.partial(_assert_like, _onnxruntime),
}
