"""Where a captured graph would silently differ from eager PyTorch, there is an error."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import npujit
from npujit.errors import ArgumentError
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
        (imported, after(lambda i: torch._assert_async(i.all(), "Zero!")), "fails a check"),
        (compiled, after(lambda i: torch._assert_async(i[0])), "assertion failed"),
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


def test_a_check_of_the_data_rounds_nothing():
    x = torch.tensor([1.0001, 1e6])
    function = after(lambda x: torch._assert_async(x.all(), "Zero!"))
    assert_close(imported(function, x, policy="force_fp16")(x), x, 0)
