import collections
import dataclasses

import numpy as np
import pytest

import npujit
from npujit import tree

Point = collections.namedtuple("Point", "x y")


@tree.register_dataclass
@dataclasses.dataclass
class Scaled:
    value: float
    power: int = dataclasses.field(metadata={"static": True})


@tree.register_pytree_node_class
class Box:
    def __init__(self, content):
        self.content = content

    def tree_flatten(self):
        return [self.content], None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_flattening_sorts_dict_keys_and_rebuilding_keeps_their_order():
    nested = {"b": [1, (2, None)], "a": Point(3, collections.OrderedDict(z=4, y=5))}
    leaves, structure = tree.flatten(nested)
    assert leaves == [3, 4, 5, 1, 2]
    assert repr(tree.unflatten(structure, leaves)) == repr(nested)
    assert tree.leaves(nested, is_leaf=lambda x: isinstance(x, list))[-1] == [1, (2, None)]


def test_map_reduce_and_transpose():
    assert tree.map(max, {"a": 1, "b": 5}, {"b": 2, "a": 3}) == {"a": 3, "b": 5}
    assert tree.reduce(max, [1, (7, 2)]) == 7
    assert not tree.all([True, {"a": False}])
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert tree.transpose(tree.structure([0, 0]), None, rows) == {"a": [1, 3], "b": [2, 4]}


def test_registered_classes_pass_through_transforms():
    gradient = npujit.jit(npujit.grad(lambda box: box.content.value**box.content.power))
    got = gradient(Box(Scaled(np.float32(2), 3))).content
    assert (got.value, got.power) == (12, 3)


def test_mistakes_are_explained():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="contain itself"):
        tree.flatten(cycle)
    with pytest.raises(ValueError, match="shaped like"):
        tree.map(max, [1, 2], [1])
    with pytest.raises(ValueError, match="2 leaves, not 1"):
        tree.unflatten(tree.structure([1, 2]), [1])
    with pytest.raises(ValueError, match="each field of Scaled once"):
        tree.register_dataclass(Scaled, ["value"], [])


def test_key_paths_lead_to_each_leaf():
    @tree.register_dataclass
    @dataclasses.dataclass
    class Layer:
        weights: object
        name: str = dataclasses.field(default="first", metadata={"static": True})

    nested = {"z": [1, None, (2,)], "a": Layer(3)}
    named = tree.map_with_path(lambda path, _: npujit.tree_util.keystr(path), nested)
    assert named == {"z": ["['z'][0]", None, ("['z'][2][0]",)], "a": Layer("['a'].weights")}
    pairs, structure = tree.flatten_with_path(nested)
    assert ([leaf for _, leaf in pairs], structure) == tree.flatten(nested)
    assert npujit.tree_util.keystr(pairs[2][0], simple=True, separator="/") == "z/2/0"
