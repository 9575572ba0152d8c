import pytest
from click.testing import CliRunner

from examples import train_digits


@pytest.mark.parametrize("mode", ["must_keep_origin_dtype", "allow_mix_precision"])
def test_the_network_reaches_95_percent(mode):
    train_digits.train_step.clear_cache()
    result = CliRunner().invoke(
        train_digits.main, ["--precision-mode", mode], catch_exceptions=False
    )
    assert float(result.output.split("test accuracy: ")[1].strip("%\n")) >= 95
    assert train_digits.train_step.cache_info().misses == 1
