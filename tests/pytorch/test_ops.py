"""Each ATen op against PyTorch's own kernel."""

import numpy as np
import pytest
import torch

import npujit
from npujit.importers.torch import decompositions
from npujit.importers.torch.ops import RULES
from tests.pytorch import cases
from tests.pytorch.support import Function, assert_close, tensors_of

pytestmark = pytest.mark.slow

# A 16-bit result may differ by a rounding or two.
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float64": 1e-10}


@pytest.mark.parametrize(
    ("family", "dtype"),
    [(name, dtype) for name, (_, dtypes) in cases.FAMILIES.items() for dtype in dtypes.split()],
)
def test_ops_give_what_torch_gives(family, dtype):
    operands, expressions = cases.operands(getattr(torch, dtype)), cases.expressions(family)

    def evaluate(*tensors):
        names = cases.NAMES | dict(zip(operands, tensors, strict=True))
        return [eval(expression, names) for expression in expressions]

    model = npujit.from_torch(Function(evaluate), *operands.values())
    results = iter(model(*operands.values()))
    for expression, expected in zip(expressions, evaluate(*operands.values()), strict=True):
        actual = [next(results) for _ in tensors_of(expected)]
        assert_close(actual, expected, TOLERANCES.get(dtype, 1e-5), expression)


def test_every_core_op_has_a_rule_or_a_decomposition():
    names = torch._C._dispatch_get_all_op_names()
    spelled = (name[6:].partition(".") for name in names if name.startswith("aten::"))
    found = (getattr(getattr(torch.ops.aten, op), kind or "default") for op, _, kind in spelled)
    core = [op for op in found if torch.Tag.core in op.tags]
    assert len(core) > 180
    left = {decompositions.target_of(op) for op in core if op not in decompositions.for_export()}
    in_place = {"atan2.out", "resize_"}  # torch.export replaces these with their plain forms.
    read_from_metadata = {"sym_is_contiguous", "sym_storage_offset", "sym_stride.int"}
    assert left - RULES.keys() <= in_place | read_from_metadata


def test_random_ops_have_their_distributions_and_differ_from_call_to_call():
    def draw(x):
        return (
            torch.rand(4000),
            torch.randn_like(x),
            torch.randint(3, 6, (4000,)),
            torch.bernoulli(x * 0.2),
            torch.nn.functional.dropout(x, 0.25, training=True),
            torch.randperm(50),
        )

    x = torch.ones(4000)
    model = npujit.from_torch(Function(draw).eval(), x)
    uniform, normal, integers, coins, dropped, order = map(np.asarray, model(x))
    means = [each.mean() for each in (uniform, normal, integers, coins, dropped)]
    np.testing.assert_allclose(means, [0.5, 0, 4, 0.2, 1], atol=0.15)  # That is over 9 sigma.
    np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3])
    assert sorted(order) == [*range(50)]
    assert not np.array_equal(uniform, model(x)[0])


def test_samples_follow_their_parameters():
    def draw(p):
        return (
            torch.multinomial(p, 4000, replacement=True),
            torch.multinomial(p.expand(4000, 3), 1),
            torch.normal(p[2].expand(4000), 0.1),
            torch.randint_like(p.expand(1000, 3), 1, 3),
        )

    p = torch.tensor([1.0, 0, 3])
    means = [np.mean(each) for each in npujit.from_torch(Function(draw).eval(), p)(p)]
    np.testing.assert_allclose(means, [1.5, 1.5, 3, 1.5], atol=0.13)  # That is over 9 sigma.


@pytest.mark.parametrize(
    "call", ["F.embedding(i, x)", "F.cross_entropy(x, i)", "x.index_add(0, i, x)"]
)
def test_a_negative_index_is_an_error_where_it_is_one_in_torch(call):
    x, i = torch.ones(2, 3), torch.tensor([0, -1])
    module = Function(lambda x, i: eval(call, cases.NAMES | {"x": x, "i": i}))
    with pytest.raises(IndexError, match="out of bounds"):
        np.asarray(npujit.from_torch(module, x, i)(x, i)[0])


def test_a_resized_image_of_bytes_is_within_one_level_of_torchs():
    """torch has weights in fixed point. It clips the overshoot of each axis before the next."""
    module = torch.nn.Upsample((13, 27), mode="bicubic")
    x = torch.randint(256, (1, 3, 20, 20), dtype=torch.uint8)
    (y,) = npujit.from_torch(module, x)(x)
    assert np.abs(np.asarray(y, int) - module(x).numpy()).max() <= 1


def test_a_decomposed_op_is_one_op_and_rounds_once():
    x = torch.linspace(-4, 4, 64)
    model = npujit.from_torch(torch.nn.Softplus(), x, policy="force_fp16")
    assert [op.op_type for op in model.definition.source.ops()] == ["Softplus"]
    expected = torch.nn.functional.softplus(x.half().float()).half().float()
    np.testing.assert_array_equal(model(x)[0], expected)
