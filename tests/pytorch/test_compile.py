"""The back end of `torch.compile`, which torch finds by its entry point."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import npujit
from npujit.importers.torch import tensors
from npujit.importers.torch.graph import AtenGraph
from tests.pytorch import architectures
from tests.pytorch.support import Function, assert_close, tensors_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def convolutional():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [
        nn.GroupNorm(2, 8),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 4),
    ]
    batches = [(torch.randn(n, 3, 8, 8), torch.randint(4, (n,))) for n in (4, 6, 5)]
    return nn.Sequential(*layers), batches, lambda model, x, y: F.cross_entropy(model(x), y)


def decoder():
    module, _ = architectures.built("llama", use_cache=False)
    batches = [(torch.randint(3, 64, (2, 6)),) for _ in range(3)]
    return module.train(), batches, lambda model, ids: model(ids, labels=ids).loss


@pytest.mark.parametrize("job", [convolutional, decoder])
def test_three_steps_of_sgd_give_eager_weights_and_buffers(job):
    module, batches, loss_of = job()
    eager = copy.deepcopy(module)
    for model in (eager, torch.compile(module, backend="npujit")):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for batch in batches:
            optimiser.zero_grad()
            loss_of(model, *batch).backward()
            optimiser.step()
    assert_close(module.state_dict().values(), [*eager.state_dict().values()], 2e-5)


def test_graph_breaks_mutated_inputs_and_views_behave_as_in_eager_mode():
    def function(x, y):
        y.add_(1)
        z = x.t() * 2
        z = z.sin() if z.sum() > 0 else z.cos()
        return z, z[1:], x[0], (x > 0).nonzero()

    x, ours, theirs = torch.randn(3, 4), torch.zeros(2), torch.zeros(2)
    actual, expected = torch.compile(function, backend="npujit")(x, ours), function(x, theirs)
    assert_close([*actual, ours], [*expected, theirs])
    assert [each.stride() for each in actual] == [each.stride() for each in expected]
    actual[0].zero_()
    assert not actual[1].any()
    assert actual[2].data_ptr() == x.data_ptr()


def test_changing_sizes_and_numbers_soon_trace_nothing(monkeypatch):
    def function(x, shift):
        return x.reshape(x.shape[0] * 2, -1).softmax(1) / x.shape[0] + shift

    traces, apply = [], AtenGraph.apply
    monkeypatch.setattr(AtenGraph, "apply", lambda *args: traces.append(1) or apply(*args))
    compiled = torch.compile(function, backend="npujit")
    for rows, shift in [(30, 1), (40, 2), (50, -3), (41, 7), (47, 0)]:
        x = torch.randn(rows, 6)
        assert_close([compiled(x, shift)], function(x, shift))
    assert len(traces) == 2  # torch first fixes the sizes, and then lets those vary that changed.


def test_each_call_has_the_policy_in_force_and_the_present_weights():
    module, x = nn.Linear(8, 8, bias=False), torch.randn(4, 8)
    compiled = torch.compile(module, backend="npujit")
    with npujit.precision(soc_version="Ascend310P3", toolchain="torch_npu"):
        y = compiled(x)
    assert_close([y], x.half().float() @ module.weight.half().float().T, 1e-6)
    y.backward(x)  # It follows its forward pass.
    assert_close([module.weight.grad], x.half().float().T @ x.half().float(), 1e-6)
    module.weight.data.mul_(2)
    assert_close([compiled(x)], module(x), 1e-6)


def test_autocast_has_the_npus_lists():
    def function(x):
        y = x @ x
        return (
            y,
            F.softmax(y, 1),
            y.exp(),
            F.gelu(y),
            F.layer_norm(y, (4,)),
            y.sum(),
            (y**2).float(),
        )

    x = torch.randn(4, 4, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        results = torch.compile(function, backend="npujit")(x)
    is_narrow = [each.dtype == torch.float16 for each in results]
    assert is_narrow == [True, False, False, True, False, False, False]
    results[-2].backward()
    assert_close([x.grad], torch.autograd.grad((x @ x).sum(), x), 1e-2)

    with torch.autocast("cpu", torch.float16):
        model = npujit.from_torch(Function(function), x)
    assert_close(model(x), tensors_of(results), 0)
    region = Function(torch.autocast("cpu", torch.float16)(function))
    assert_close(npujit.from_torch(region, x)(x), tensors_of(results), 0)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_torch_nn_run_in_inference(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, is_padding = torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]])

    def function(x):
        return layer(x, src_key_padding_mask=is_padding), *layer.self_attn(x, x, x)

    with torch.inference_mode():
        assert_close(torch.compile(function, backend="npujit")(x), function(x), 1e-5)


def test_floats_that_change_and_empty_constants_are_taken():
    def function(x, scale):
        return torch.cat([torch.tensor([]), x]) * scale + 1 / scale

    compiled, x = torch.compile(function, backend="npujit"), torch.randn(3)
    for scale in (1.5, 2.5, 3.5):
        assert_close([compiled(x, scale)], function(x, scale), 1e-6)


def test_the_gradient_of_gelu_has_the_tanh_form_under_torch_npu():
    x = torch.linspace(-4, 4, 50, requires_grad=True)
    with npujit.precision(toolchain="torch_npu"):
        y = torch.compile(nn.GELU(), backend="npujit")(x)
    expected = torch.autograd.grad(F.gelu(x, approximate="tanh").sum(), x)
    assert_close(torch.autograd.grad(y.sum(), x), expected, 1e-5)


def test_dropout_follows_torchs_seed_and_its_gradient_has_the_same_mask():
    compiled, x = torch.compile(nn.Dropout(), backend="npujit"), torch.ones(256, requires_grad=True)
    draws = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        draws.append(compiled(x))
    assert [torch.equal(draws[0], each) for each in draws] == [True, False, True]
    assert torch.equal(*torch.autograd.grad(draws[0].sum(), x), draws[0])


def test_a_checkpoint_has_the_same_dropout_in_both_passes():
    def function(x):
        return checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)

    x = torch.ones(64, requires_grad=True)
    y = torch.compile(function, backend="npujit")(x)
    assert y.unique().tolist() == [0, 2]
    assert_close(torch.autograd.grad(y.sum(), x), 2 * y)


def test_gradients_of_ops_beyond_core_aten():
    def function(x, y):
        parts = [torch.cdist(x, y, p) for p in (1, 2, torch.inf)]
        parts += [F.pad(x, (1, 2), "replicate"), x.masked_scatter(x > 0, y), (x @ x.T).inverse()]
        return sum(part.sin().sum() for part in parts)

    inputs = torch.randn(2, 4, requires_grad=True), torch.randn(3, 4, requires_grad=True)
    actual = torch.autograd.grad(torch.compile(function, backend="npujit")(*inputs), inputs)
    assert_close(actual, torch.autograd.grad(function(*inputs), inputs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_tensors_cross_without_copies(dtype):
    x = torch.ones(4, 6, dtype=dtype)[1:].t()
    array = tensors.as_array(x)
    assert (array.ctypes.data, array.shape) == (x.data_ptr(), x.shape)
    array = np.array(array)
    assert tensors.as_tensor(array).data_ptr() == array.ctypes.data
