"""Where a captured graph would silently differ from eager PyTorch, there is an error."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import npujit
from npujit.errors import ArgumentError, ShapeError, UnsupportedError
from tests.pytorch import architectures
from tests.pytorch.support import Function, assert_close, tensors_of

pytestmark = pytest.mark.slow


def imported(function, *examples, **options):
    model = npujit.from_torch(Function(function).eval(), *examples, **options)
    return lambda *inputs: [*map(np.asarray, model(*inputs))]


def compiled(function, *examples):
    torch.compiler.reset()
    run = torch.compile(function, backend="npujit")
    return lambda *inputs: tensors_of(run(*inputs))


def after(check):
    def function(x):
        check(x)
        return x

    return function


def some_of_the_first(x):
    found = x[:1].nonzero()
    torch._check(found.shape[0] > 0)
    return found


@pytest.mark.parametrize(
    ("way", "function", "message"),
    [
        (imported, lambda i: 7 // i, "floor_divide divides an integer by zero"),
        (imported, lambda i: i.div(i, rounding_mode="trunc"), "divides an integer by zero"),
        (imported, lambda i: i.fmod(i), "divides an integer by zero"),
        (compiled, lambda i: 7 % i, "remainder divides an integer by zero"),
        (imported, lambda i: F.one_hot(i - 1, 2), "one_hot got a class"),
        (imported, lambda i: F.one_hot(2 - i, 2), "one_hot got a class"),
        (compiled, lambda i: F.one_hot(2 - i, 2), "must be smaller than num_classes"),
        (imported, lambda i: torch.bernoulli(i.clamp(max=1) * 2.0 - 1), "fails a check"),
        (imported, lambda i: torch.multinomial(i[:1] * 1.0, 1), "fails a check"),
        (imported, lambda i: i.repeat_interleave(i, output_size=3), "fails a check"),
        (imported, lambda i: i.index_put((i > 0,), -i), "fails a check"),
        (imported, after(lambda i: torch._assert_async(i.all(), "Zero!")), "fails a check"),
        (compiled, after(lambda i: torch._assert_async(i[0])), "assertion failed"),
        (imported, some_of_the_first, "fails a check"),
        (imported, after(lambda i: torch._check_tensor_all(i > 0)), "fails a check"),
    ],
)
def test_values_that_eager_mode_refuses_are_refused(way, function, message):
    good, bad = torch.tensor([1, 2]), torch.tensor([0, 2])
    run = way(function, good)
    assert_close(run(good), function(good))
    with pytest.raises(RuntimeError):
        function(bad)
    with pytest.raises((ArgumentError, RuntimeError), match=message):
        run(bad)


@pytest.mark.filterwarnings("error:The rows of a batch")
@pytest.mark.parametrize(
    "check",
    [lambda x: torch._check_tensor_all(x > 0), lambda x: torch._check(x.unique().numel() == 1)],
)
def test_a_check_of_the_data_leaves_the_samples_of_a_batch_apart(check):
    x = torch.ones(5, 3)
    model = npujit.from_torch(Function(after(check)), x, dynamic_shapes="b, _")
    assert_close(npujit.infer(model, x.numpy(), batch_size=2), x)


def test_a_check_of_the_data_rounds_nothing():
    x = torch.tensor([1.0001, 1e6])
    function = after(lambda x: torch._assert_async(x.all(), "Zero!"))
    assert_close(imported(function, x, policy="force_fp16")(x), x, 0)


def test_as_strided_refuses_inputs_whose_memory_it_would_read_otherwise(tmp_path):
    def function(x, y):
        return x.as_strided((2, 3), (1, 2)) + (y * 2).as_strided((2, 3), (1, 2))

    x, wide = torch.randn(4, 4), torch.randn(8, 8)
    npujit.from_torch(Function(function), x, x).save(tmp_path / "m.npum")
    model, sliced, gapped = npujit.load(tmp_path / "m.npum"), wide.view(-1, 4)[4:8], wide[:4, :4]
    assert_close(model(sliced, gapped), function(sliced, gapped))
    for inputs in [(x.t(), x), (gapped, x), (x, x.t())]:
        with pytest.raises(UnsupportedError, match="an input has the strides"):
            model(*inputs)
    for module in (Function(function), torch.export.export(Function(function), (x.t(), -x))):
        with pytest.raises(UnsupportedError, match="an input has the strides"):
            npujit.from_torch(module, x.t(), x)


@pytest.mark.parametrize("way", [imported, compiled])
def test_as_strided_with_an_offset_refuses_a_slice(way):
    def function(x):
        return x.as_strided((2,), (2,), 1) * 2

    x = torch.arange(8.0)
    run = way(function, x[:4])
    assert_close(run(x[:4]), function(x[:4]))
    with pytest.raises(UnsupportedError, match="a slice of a larger tensor"):
        run(x[4:])


def test_a_seed_or_a_generator_in_forward_is_refused():
    def seeded(x):
        with torch.random.fork_rng():
            torch.manual_seed(7)
            return x + torch.randn(3)

    x, generator = torch.ones(3), torch.Generator()
    with pytest.raises(UnsupportedError, match=r"manual_seed\(7\).*buffer"):
        imported(seeded, x)
    with pytest.raises(UnsupportedError, match="bernoulli with a generator"):
        imported(lambda x: torch.bernoulli(x, generator=generator), x)
    run = compiled(seeded)
    assert_close(run(x), run(x), 0)


@pytest.mark.parametrize(
    ("function", "size", "message"),
    [
        (lambda x: x.squeeze(0) / x.squeeze(0).shape[0], 1, "squeeze would remove it"),
        (lambda x: x[1:].squeeze(0).sum(0), 2, "squeeze would remove it"),
        (lambda x: x[:2].sum(0) / x[:2].shape[0], 1, "slice fits in its axis"),
        (lambda x: x[1:].sum() + x[1:].shape[0], 0, "slice fits in its axis"),
        (lambda x: F.instance_norm(x.T[None]), 1, "exported for sizes where"),
    ],
)
def test_small_sizes_that_torch_takes_for_larger_ones_are_refused(function, size, message):
    run, x = imported(function, torch.ones(4, 3), dynamic_shapes="n, _"), torch.randn(5, 3)
    assert_close(run(x), function(x))
    with pytest.raises(ShapeError, match=message):
        run(x[:size])


def test_a_branch_of_transformers_on_a_size_of_one_is_refused():
    """At a length of 1, its convolutions no longer heed the mask."""
    config = transformers.Lfm2Config(**architectures.DECODER, layer_types=["conv"], use_cache=False)
    module = transformers.Lfm2Model(config).eval()
    for names in (["input_ids"], ["input_ids", "attention_mask"]):
        inputs = {name: architectures.text(1, 5)[name] for name in names}
        model = npujit.from_torch(module, **inputs, dynamic_shapes="b, n")
        assert_close(model(**inputs), module(**inputs))  # A batch of 1 takes no such branch.
    with pytest.raises(ShapeError, match=r"exported for sizes where Ne\(n, 1\)"):
        model(**architectures.text(2, 1))


def test_the_info_of_a_singular_matrix_does_not_report_success():
    run = imported(lambda a: torch.linalg.inv_ex(a).info, torch.eye(2))
    assert run(torch.eye(2)) == [0]
    with pytest.raises(np.linalg.LinAlgError):
        run(torch.ones(2, 2))


@pytest.mark.parametrize("generator", [random, np.random])
def test_one_draw_of_pythons_or_numpys_is_not_kept_for_every_call(generator):
    x = torch.ones(2)
    generator.seed(0)
    with pytest.raises(UnsupportedError, match=r"changes the state of .*random"):
        imported(lambda x: x * generator.random(), x)
    assert_close(imported(lambda x: x if generator.random() < 2 else -x, x)(x), x)


def test_a_check_of_a_count_against_the_batch_takes_a_batch_of_one():
    def function(x):
        torch._check(x[x > 0].shape[0] >= x.shape[0])
        return x * 2

    run = imported(function, torch.ones(3), dynamic_shapes="n")
    assert_close(run(torch.ones(1)), torch.full([1], 2.0))
    with pytest.raises(ArgumentError, match="fails a check"):
        run(torch.tensor([1.0, 0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * int(x.shape[0] > 1),
        lambda x: torch._check(x.shape[0] >= 2) or x * 2,
        lambda x: torch.atleast_1d(x[:, :1].squeeze()),
        lambda x: (y := x[:, :1].squeeze().exp()) * y.ndim,
    ],
)
def test_a_lone_row_is_refused_where_python_would_notice_it(function):
    run, x = imported(function, torch.ones(4, 3), dynamic_shapes="n, _"), torch.randn(5, 3)
    assert_close(run(x), function(x))
    with pytest.raises(ShapeError):
        run(x[:1])
