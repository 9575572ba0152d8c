import hypothesis
import hypothesis.extra.numpy as arrays
import hypothesis.strategies as st
import numpy as np
import pytest

import npujit
from npujit.data import npy
from npujit.inference.offline.outputs import file_names
from npujit.inference.offline.sources import read_inputs
from tests.inference.samples import masked_inputs, onnx_masked


@hypothesis.given(
    shape=arrays.array_shapes(max_dims=4, min_side=0),
    dtype=st.sampled_from(["<f4", ">f8", "u1", ">i2"]),
    order=st.sampled_from("CF"),
    starts=st.lists(st.integers(0, 6), max_size=4),
)
def test_rows_of_a_file_are_those_of_the_array(tmp_path_factory, shape, dtype, order, starts):
    path = tmp_path_factory.getbasetemp() / "rows.npy"
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
    np.save(path, array)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(npy, "_WINDOW_BYTES", 100)
        file = npy.NpyFile(path)
        for start in starts:
            for axis, extent in enumerate(shape):
                rows = range(extent)[start : start + 2]
                expected = np.moveaxis(array, axis, 0)[start : start + 2]
                np.testing.assert_array_equal(file.along(axis, rows), expected)


@hypothesis.given(st.lists(st.text("aA./\\\0-_1é", max_size=3) | st.just("é" * 150)))
def test_output_names_become_distinct_harmless_file_names(names):
    found = file_names(names)
    assert len({name.casefold() for name in found}) == len(names)
    for name in found:
        assert name[0] not in ".-" and not {*"/\\\0\n"} & {*name} and len(name.encode()) < 250


def test_an_ordinary_output_name_is_kept():
    assert file_names(["a/b", "a_b", "output:0", "../up"]) == ["a_b_1", "a_b", "output:0", "_._up"]


def test_whole_inputs_are_read_by_name(tmp_path):
    ids, mask = masked_inputs(3)
    np.savez(tmp_path / "in.npz", mask=mask.astype(float), ids=ids, labels=np.array([None]))
    found = read_inputs(npujit.load(onnx_masked()).inputs, [str(tmp_path / "in.npz")])
    assert [*found] == ["ids", "mask"]
    np.testing.assert_array_equal(found["mask"], mask, strict=True)
