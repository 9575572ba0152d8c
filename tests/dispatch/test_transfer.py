import numpy as np
import pytest

import npujit
from tests.runtime.helpers import ONES, pick


def test_device_put_copies_a_tree():
    host = np.ones(100_000, np.float32)
    placed = npujit.device_put({"x": host, "rest": (3, None)}, "ascend:2")
    host[:] = 0
    assert np.all(np.asarray(placed["x"]) == 1) and int(placed["rest"][0]) == 3
    assert {leaf.device.index for leaf in npujit.tree.leaves(placed)} == {2}


def test_an_array_moves_only_if_it_must():
    x = npujit.device_put(ONES, 2)
    assert npujit.device_put(x) is x and npujit.device_put(x, 2) is x
    moved = npujit.device_put(x, "cpu")
    assert moved.device.kind == "cpu" and moved.tolist() == x.tolist()


def test_inside_jit_it_changes_nothing():
    assert npujit.jit(lambda x: npujit.device_put(x, 3))(ONES).device.index == 0


def test_block_until_ready_raises_a_failure_anywhere_in_a_tree():
    with npujit.Stream():
        good, bad = pick(ONES, np.array([0])), pick(ONES, np.array([9]))
    tree = {"a": good, "b": "text"}
    assert npujit.block_until_ready(tree) is tree
    with pytest.raises(IndexError):
        npujit.block_until_ready([tree, bad])
