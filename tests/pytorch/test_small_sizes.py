"""Ordinary modules run at sizes of 0 and 1, although torch exports them for larger ones."""

import numpy as np
import pytest
import torch

import npujit
from npujit.errors import ShapeError
from tests.pytorch.support import Function, assert_close

pytestmark = pytest.mark.slow


def saved(path, function, *examples, **options):
    npujit.from_torch(Function(function).eval(), *examples, **options).save(path / "m.npum")
    return npujit.load(path / "m.npum")


def rows(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum((1, 2), keepdim=True).squeeze(),
        lambda x: 5 * torch.sigmoid(x.sum(2, keepdim=True).squeeze()) - 1,
        lambda x: x[:, 1:] - x[:, :-1],
        lambda x: torch.zeros_like(x).slice_scatter(x[:, :-1].clone(), 1, 1),
    ],
)
def test_lone_rows_and_short_sequences_give_eager_results(tmp_path, function):
    model = saved(tmp_path, function, rows(3, 5, 4), dynamic_shapes="b, t, _")
    for x in (rows(1, 4, 4), rows(3, 1, 4), rows(1, 1, 4), rows(2, 2, 4)):
        assert_close(model(x), function(x))


def test_a_decoder_takes_one_token_and_an_empty_cache(tmp_path):
    def step(new, past, mask):
        return torch.cat([past, new], 1) * mask if mask.shape[1] > past.shape[1] else past

    def inputs(new, past):
        return rows(1, new), rows(1, past), rows(1, past + new)

    model = saved(tmp_path, step, *inputs(3, 4), dynamic_shapes=("_, t", "_, p", "_, n"))
    for given in (inputs(1, 0), inputs(3, 0), inputs(1, 1), inputs(1, 5)):
        assert_close(model(*given), step(*given))


def test_a_declared_lower_bound_holds(tmp_path):
    shapes = ({0: torch.export.Dim("n", min=4)},)
    model = saved(tmp_path, torch.exp, rows(5), dynamic_shapes=shapes)
    with pytest.raises(ShapeError, match="n >= 4"):
        model(rows(3))


def test_a_lone_sample_of_a_data_set_is_padded_where_squeeze_would_break_it(tmp_path):
    layer = torch.nn.Linear(8, 3).requires_grad_(False)
    module = torch.nn.Sequential(Function(lambda x: x.mean(2, keepdim=True).squeeze()), layer)
    npujit.from_torch(module.eval(), rows(2, 8, 4), dynamic_shapes="b, ...").save(tmp_path / "m")
    model, x = npujit.load(tmp_path / "m"), rows(5, 8, 4)
    for count, batch_size in ((5, 2), (1, None), (3, 1)):
        for given in (x[:count].numpy(), iter(x[:count].numpy())):
            assert_close(npujit.infer(model, given, batch_size=batch_size), module(x)[:count])
    assert npujit.precision_report(model, x.numpy(), batch_size=2, policy="origin").ok
    quantised = npujit.quantize(model, x.numpy(), batch_size=2)
    np.testing.assert_allclose(quantised(x)[0], module(x), atol=0.05)


def test_a_lone_sample_is_not_padded_past_a_branch_on_the_batch_size(tmp_path):
    def function(x):
        return x.squeeze().cos() + x[:, 0] if x.shape[0] > 1 else x[:, 0]

    model = saved(tmp_path, function, rows(3, 1), dynamic_shapes="b, _")
    with pytest.raises(ShapeError, match="exported for sizes where b > 1"):
        npujit.infer(model, rows(1, 1).numpy())
