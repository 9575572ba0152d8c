import re

import pytest
from click.testing import CliRunner

from examples import train_cnn


@pytest.mark.parametrize(
    "mode", ["must_keep_origin_dtype", pytest.param("allow_mix_precision", marks=pytest.mark.slow)]
)
def test_the_network_learns_the_digits(mode):
    result = CliRunner().invoke(train_cnn.main, ["--precision-mode", mode])
    assert result.exit_code == 0, result.output
    assert float(re.findall(r"accuracy ([\d.]+)%", result.output)[-1]) > 96
