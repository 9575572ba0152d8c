"""pyACL's calls for what `npujit atc` builds: gears, ranges and the outputs' names."""

import numpy as np
import pytest

from npujit import acl
from npujit.acl import mdl
from tests.acl.converted import converted, hidden, image
from tests.acl.programs import address, dataset, dataset_of, download, load, ok
from tests.inference.samples import masked_inputs

pytestmark = pytest.mark.usefixtures("context")


def test_image_sizes(tmp_path):
    model, description = load(converted("image", tmp_path))
    assert ok(mdl.get_dynamic_hw(description, -1)) == {"hwCount": 3, "hw": [[4, 6], [2, 3], [3, 2]]}
    assert ok(mdl.get_input_dynamic_gear_count(description, -1)) == 0
    assert ok(mdl.get_input_dims(description, 0))["dims"] == [1, 3, -1, -1]
    index = ok(mdl.get_input_index_by_name(description, "ascend_mbatch_shape_data"))
    assert [mdl.get_input_size_by_index(description, n) for n in (0, index)] == [288, 8]
    x = image(72)
    inputs, outputs = dataset_of(x, np.zeros(2, np.int32)), dataset_of(x * 0)
    for size in (None, (2, 3), (3, 2)):  # The largest gear runs until one is set.
        if size:
            ok(mdl.set_dynamic_hw_size(model, inputs, index, *size))
        height, width = size or (4, 6)
        assert ok(mdl.get_cur_output_dims(description, 0))["dims"] == [1, 3, height, width]
        ok(acl.rt.memset(address(outputs), 288, 0, 288))
        ok(mdl.execute(model, inputs, outputs))
        wanted = np.where(x < 3 * height * width, 2 * x, 0)
        np.testing.assert_array_equal(download(address(outputs), 72), wanted)
    assert mdl.set_dynamic_hw_size(model, inputs, index, 6, 4) == 145013
    assert mdl.set_dynamic_batch_size(model, inputs, index, 1) == 100000
    assert "--dynamic_image_size" in acl.get_recent_err_msg()


def test_dims_are_those_of_all_the_inputs_joined(tmp_path):
    model, description = load(converted("dims", tmp_path))
    count = ok(mdl.get_input_dynamic_gear_count(description, -1))
    gears = ok(mdl.get_input_dynamic_dims(description, -1, count))
    assert [gear["dims"] for gear in gears] == [[2, 7, 2, 7], [1, 5, 1, 5]]
    assert mdl.get_input_dynamic_dims(description, -1, 1) == ([], 100000)
    assert mdl.get_input_size_by_index(description, 2) == 16
    for gear in gears:
        ids, mask = masked_inputs(*gear["dims"][:2])
        inputs, outputs = dataset_of(ids, mask, np.zeros(4, np.int32)), dataset((0, 0), (0, 0))
        ok(mdl.set_input_dynamic_dims(model, inputs, 2, {"dimCount": 4, "dims": gear["dims"]}))
        shape = ok(mdl.get_cur_output_dims(description, 0))["dims"]
        ok(mdl.execute(model, inputs, outputs))
        np.testing.assert_array_equal(download(address(outputs), shape), hidden(ids, mask))
    for dims, code in [([1, 5, 2, 7], 145013), ([1, 5], 100000)]:
        assert mdl.set_input_dynamic_dims(model, inputs, 2, {"dimCount": 4, "dims": dims}) == code


@pytest.mark.parametrize(("length", "code"), [(9, 0), (10, 100017)])
def test_a_shape_must_lie_in_its_range(tmp_path, length, code):
    model, description = load(converted("ranges", tmp_path))
    assert mdl.get_input_size_by_index(description, 0) == 4 * 9 * 8
    inputs = dataset_of(*masked_inputs(1, length))
    for index in range(2):
        ok(mdl.set_dataset_tensor_desc(inputs, acl.create_tensor_desc(-1, [1, length], 2), index))
    assert mdl.execute(model, inputs, dataset((0, 0), (0, 0))) == code


def test_an_output_is_named_after_its_node(tmp_path):
    _, description = load(converted("static", tmp_path))
    assert mdl.get_output_name_by_index(description, 0) == "double:0:twice"
    for name in ("double:0:twice", "twice"):
        assert mdl.get_output_index_by_name(description, name) == (0, 0)
