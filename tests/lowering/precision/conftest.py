import pytest

from npujit.runtime.base import chips
from npujit.runtime.devices import Device


@pytest.fixture
def device_with():
    """Makes a device that holds the named chip. It does not follow NPUJIT_SOC."""
    return lambda name: Device(chips.ascend_chip(name), 0, 0, 2**30)
