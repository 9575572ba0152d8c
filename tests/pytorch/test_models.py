"""`from_torch` on whole modules: results, interfaces, sizes, files and bad input."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import npujit
from npujit.errors import ArgumentError, ArgumentTypeError, ModelError, ShapeError, UnsupportedError
from tests.pytorch import architectures
from tests.pytorch.support import Function, assert_close
from tests.support import run_python

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_architectures_give_eager_results(name):
    module, inputs = architectures.built(name)
    assert_close(npujit.from_torch(module, **inputs)(**inputs), module(**inputs))


def test_one_example_of_one_row_serves_every_size(tmp_path):
    module, _ = architectures.built("llama")
    model = npujit.from_torch(module, **architectures.text(1, 7), dynamic_shapes="b, n")
    assert [x.shape for x in (*model.inputs, *model.outputs)] == [("b", "n")] * 2 + [("b", "n", 64)]
    model.save(tmp_path / "m.npum")
    for each, size in [
        (model, (1, 1)),
        (model, (3, 12)),
        (npujit.load(tmp_path / "m.npum"), (2, 5)),
    ]:
        inputs = architectures.text(*size)
        assert_close(each(**inputs), module(**inputs))


def test_sizes_that_take_another_branch_are_refused():
    module = Function(lambda x, y: (x * 2 if x.shape[0] % 3 else x) + y[::2])
    model = npujit.from_torch(module, torch.ones(4), torch.ones(8), dynamic_shapes=("n", "m"))
    np.testing.assert_array_equal(model(torch.ones(5), torch.ones(10))[0], [3] * 5)
    with pytest.raises(ShapeError, match="exported for sizes where"):
        model(torch.ones(6), torch.ones(12))


def test_a_branch_that_only_a_size_of_one_takes_is_refused():
    module = Function(lambda x: x - x.mean() if x.shape[0] > 1 else x)
    model = npujit.from_torch(module, torch.ones(4), dynamic_shapes="n")
    np.testing.assert_array_equal(model(torch.ones(2))[0], [0, 0])
    with pytest.raises(ShapeError, match="exported for sizes where n > 1"):
        model(torch.ones(1))


def test_an_exported_program_keeps_its_ranges_and_derived_sizes():
    module, n = Function(lambda x, y: {"sum": x + y[::2]}), Dim("n", min=3, max=8)
    examples, shapes = (torch.ones(4), torch.ones(8)), (({0: n}, {0: 2 * n}),)
    model = npujit.from_torch(torch.export.export(module, examples, dynamic_shapes=shapes))
    assert [output.name for output in model.outputs] == ["sum"]
    np.testing.assert_array_equal(model(torch.ones(3), torch.arange(6.0))[0], [1, 3, 5])
    for sizes in [(9, 18), (2, 4), (4, 7)]:
        with pytest.raises(ShapeError, match="exported for sizes"):
            model(*map(torch.ones, sizes))


def test_sizes_may_depend_on_data():
    def function(x, mask):
        count = mask.sum().item()
        placed = x.index_put((mask[:, 0], mask[0, :1].long()), x[0, 0])
        return x[mask] * 2, mask.nonzero(), x.ravel()[:count], torch.arange(count), placed

    x = torch.randn(3, 4)
    model = npujit.from_torch(Function(function), x, x > 0)
    for mask in (x > 0, x > 9, x < 9):
        assert_close(model(x, mask), function(x, mask))


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    parts: list


class Nested(nn.Module):
    def forward(self, x, pair, *, scale=1, bias=None):
        return Result(x * scale + bias, [pair[0] - pair[1], None])


def test_inputs_and_outputs_are_the_tensors_in_order():
    x = torch.ones(2)  # It stands for four inputs, which may still differ.
    model = npujit.from_torch(Nested(), x, (x, x), bias=x, scale=3)
    assert [input.name for input in model.inputs] == ["x", "pair_0", "pair_1", "bias"]
    assert [output.name for output in model.outputs] == ["total", "parts_0"]
    np.testing.assert_array_equal(model(x, 5 * x, 3 * x, bias=7 * x), [[10, 10], [2, 2]])


def test_weights_are_read_in_place_and_later_training_does_not_reach_them():
    module, x = nn.Linear(64, 64), torch.randn(3, 64)
    expected = module(x)
    model = npujit.from_torch(module, x)
    _, weights = model.definition.source.split()
    assert module.weight.const_data_ptr() in {each.ctypes.data for each in weights.values()}
    module.weight.data.mul_(2)
    assert_close(model(x), expected)


def test_a_write_through_an_earlier_numpy_view_does_not_reach_the_weights():
    module, x = nn.Linear(64, 64), torch.randn(3, 64)
    expected, view = module(x), module.weight.detach().numpy()
    model = npujit.from_torch(module, x)
    view *= 2
    assert_close(model(x), expected)


class Keeper(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.step, self.kept, self.count = step, None, 0

    def forward(self, x):
        self.step(self, x)
        return x * self.count + self.total + (0 if self.kept is None else self.kept)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("total", lambda m, x: setattr(m, "total", m.total + x)),
        ("count", lambda m, x: setattr(m, "count", m.count + 1)),
        ("kept", lambda m, x: setattr(m, "kept", x if m.kept is None else m.kept * x)),
    ],
)
def test_state_in_attributes_is_refused(name, step):
    with pytest.raises(UnsupportedError, match=f"changes {name}, .* keeps no state"):
        npujit.from_torch(Keeper(step), torch.zeros(3))


def test_a_cache_in_an_attribute_is_taken():
    module = Keeper(lambda m, x: setattr(m, "kept", torch.arange(3) if m.kept is None else m.kept))
    x = torch.ones(3)
    np.testing.assert_array_equal(npujit.from_torch(module, x)(x)[0], [0, 1, 2])


def test_a_saved_model_opens_and_infers_without_torch(tmp_path):
    module, x = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8)), torch.randn(5, 4)
    model = npujit.from_torch(module, x, dynamic_shapes=({0: Dim("rows")},))
    model.save(tmp_path / "m.npum")
    np.savez(tmp_path / "data.npz", x=x, y=module(x).detach())
    assert_close(pickle.loads(pickle.dumps(model))(x), module(x))
    run_python(f"""
import sys
sys.modules["torch"] = None
import numpy as np, npujit
data = np.load({str(tmp_path / "data.npz")!r})
(y,) = npujit.infer(npujit.load({str(tmp_path / "m.npum")!r}), data["x"], batch_size=2)
np.testing.assert_allclose(y, data["y"], atol=1e-5)
""")


class Odd(nn.Module):
    def forward(self, x):
        return torch.matrix_exp(x) + torch.fft.rfft(x).tanh().abs().sum()


def test_unsupported_ops_are_listed_at_once_with_module_and_line():
    with pytest.raises(UnsupportedError) as caught:
        npujit.from_torch(
            nn.Sequential(Odd(), Function(lambda x: x.mode().values)), torch.ones(4, 4)
        )
    line = Odd.forward.__code__.co_firstlineno + 1
    assert f"aten.matrix_exp at 0 ({__file__}:{line}): return torch.matrix_exp" in str(caught.value)
    assert "aten.tanh on complex numbers" in str(caught.value)
    assert "aten.mode at 1 (" in str(caught.value)


def test_a_failed_export_gives_torchs_reason_and_a_way_out():
    with pytest.raises(ModelError, match=r"(?s)data-dependent.*torch\.cond"):
        npujit.from_torch(Function(lambda x: x if x.sum() > 0 else -x), torch.ones(2))
    with pytest.raises(ModelError, match=r"(?s)reduction dim.*plain PyTorch"):
        npujit.from_torch(nn.Linear(3, 3), torch.ones(2, 4))


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(3)])
def test_training_mode_is_refused_where_it_matters(layer):
    module, x = nn.Sequential(nn.Linear(3, 3), layer), torch.randn(4, 3)
    with pytest.raises(UnsupportedError, match=r"training mode.*module\.eval\(\)"):
        npujit.from_torch(module, x)
    assert module.training
    assert_close(npujit.from_torch(module.eval(), x)(x), module(x))


def test_dropout_between_recurrent_layers_is_refused_in_training_mode():
    with pytest.raises(UnsupportedError, match="training mode, where gru draws"):
        npujit.from_torch(nn.GRU(3, 3, 2, dropout=0.5), torch.ones(2, 3))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_bad_arguments_are_named(tmp_path):
    module, x = nn.Linear(3, 3), torch.ones(2, 3)
    with pytest.raises(ArgumentTypeError, match=r"nn\.Module or an ExportedProgram"):
        npujit.from_torch(torch.relu, x)
    with pytest.raises(ArgumentTypeError, match="TorchScript"):
        npujit.from_torch(torch.jit.trace(module, x), x)
    with pytest.raises(ArgumentError, match="needs example inputs"):
        npujit.from_torch(module)
    with pytest.raises(ArgumentError, match="the arguments are: input"):
        npujit.from_torch(module, x, dynamic_shapes={"x": "b, _"})
    with pytest.raises(ModelError, match="fixes or limits a size"):
        npujit.from_torch(module, x, dynamic_shapes="b, n")
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "m.pt2")
    with pytest.raises(ModelError, match=r"pickles.*torch\.export\.load.*from_torch"):
        npujit.load(tmp_path / "m.pt2")
