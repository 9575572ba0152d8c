import re

import pytest
from click.testing import CliRunner

from examples import quantise_digits


@pytest.mark.slow
def test_skipping_one_layer_gives_the_accuracy_back(tmp_path):
    config = tmp_path / "amct.cfg"
    flags = ["--skip-layers", str(config)]
    output = CliRunner().invoke(quantise_digits.main, flags, catch_exceptions=False).output
    floats, broken, mended = map(float, re.findall(r": ([\d.]+)%$", output, re.MULTILINE))
    assert broken < 80 < 94 < floats < mended + 1.5
    assert "chiefly because of layer1/MatMul_1" in output
    assert config.read_text() == 'skip_layers: "layer1/MatMul_1"\n'
