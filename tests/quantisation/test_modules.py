import numpy as np
import pytest

import npujit
from tests.quantisation.sheet import error, layer_names

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def test_a_module_is_quantised_for_any_batch_and_saved(torch, tmp_path):
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(128, 9)
    module, x = torch.nn.Sequential(*layers).eval(), torch.randn(12, 3, 6, 6)
    npujit.quantize(module, x).save(tmp_path / "model")
    model = npujit.load(tmp_path / "model", policy="force_fp16")
    assert len(layer_names(model)) == 2
    assert 0.002 < error(model(x[:5].numpy())[0], module(x[:5]).detach()) < 0.04


def test_a_stream_of_samples_finds_the_layer_that_breaks(torch):
    norm = torch.nn.LayerNorm(32)
    module = torch.nn.Sequential(torch.nn.Linear(32, 32), norm, torch.nn.Linear(32, 32)).eval()
    norm.weight.data[3] = 400
    module[2].weight.data[:, 3] /= 400
    samples = [torch.randn(length, 32).numpy() for length in (4, 7, 7)]
    model = npujit.quantize(module, iter(samples), tolerance=0.05)
    (skipped,), (quantised,) = model.skipped, layer_names(model)
    assert (skipped[0], quantised[0]) == ("2", "0")
    x = torch.randn(2, 11, 32)
    assert error(model(np.asarray(x))[0], module(x).detach()) < 0.05
