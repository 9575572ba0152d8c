"""The table of chips."""

import numpy as np
import pytest

from npujit.errors import ArgumentError
from npujit.runtime.base import chips
from tests.lowering.precision.support import f32, run, shortened


@pytest.mark.parametrize(
    ("typed", "near"),
    [
        ("Ascend310P", "Ascend310P1.*Ascend310P3"),
        ("310b4", "Ascend310B4"),
        ("Acsend910B3", "Ascend910B3"),
        ("Ascend910B", "Ascend910B1"),
    ],
)
def test_an_unknown_chip_gets_near_matches(typed, near):
    with pytest.raises(ArgumentError, match=f"Did you mean '{near}"):
        chips.ascend_chip(typed)


def test_a_name_like_no_chip_gets_the_whole_list():
    with pytest.raises(ArgumentError, match=r"emulates\. Set the chip to one of: Ascend310, "):
        chips.ascend_chip("H100")


@pytest.mark.parametrize(
    ("chip", "bits"), [("Ascend310B4", 11), ("Ascend910_9391", 11), ("ascend950pr_957B", 10)]
)
def test_hf32_has_the_chips_own_width(chip, bits, device_with):
    x = f32([1 / 3])
    product = run(np.matmul, x, f32([1]), matmul_allow_hf32=True, device=device_with(chip))
    assert product == shortened(x, bits)


@pytest.mark.parametrize("chip", ["Ascend310", "Ascend310B4", "Ascend310P1"])
@pytest.mark.parametrize("mode", ["origin", "force_fp16"])
def test_saturation_turns_nan_into_zero(chip, mode, device_with):
    result = run(np.sqrt, f32(-1, np.nan, 4), mode=mode, device=device_with(chip))
    assert result.tolist() == [0, 0, 2]
