"""The patterns match what both of PyTorch's exporters write."""

import onnx
import pytest

from tests.lowering.passes.atc.support import op_types

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def modules():
    """Returns modules for an input of (2, 4, 6, 8), and the op that ATC makes of each."""
    from torch import nn

    return [
        (nn.LayerNorm(8), "LayerNorm"),
        (nn.GELU(), "Gelu"),
        (nn.LayerNorm((6, 8)), "LayerNorm"),
        (nn.GELU("tanh"), "Gelu"),
        (nn.LayerNorm(8, elementwise_affine=False), "LayerNorm"),
        (nn.Mish(), "Mish"),
        (nn.GroupNorm(2, 4), "GroupNorm"),
        (nn.Linear(8, 8), "MatMul"),
    ]


@pytest.mark.parametrize(
    ("dynamo", "opset"), [*((False, opset) for opset in range(11, 19)), (True, 18)]
)
def test_exported_layers_are_fused(tmp_path, dynamo, opset):
    import torch

    torch.manual_seed(0)
    layers, expected = zip(*modules(), strict=True)
    network = torch.nn.Sequential(*layers).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter)  # An exporter may drop a scale of 1 or a bias of 0.
    path = tmp_path / "model.onnx"
    example = (torch.randn(2, 4, 6, 8),)
    torch.onnx.export(network, example, path, dynamo=dynamo, opset_version=opset, verbose=False)
    assert op_types(onnx.load(path)) == list(expected)
