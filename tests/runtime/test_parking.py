import numpy as np

from npujit.runtime import parking
from tests.support import run_python

FILLS = range(1, 6)


def weights():
    return ((f"w{fill}", np.full((700, 701), fill, np.float32)) for fill in FILLS)


def test_weights_come_back_whole_and_in_order_after_their_pages_are_dropped():
    parked = parking.parked(weights())
    assert not parked["w5"].flags.writeable
    for (name, got), (wanted_name, want) in zip(parked.items(), weights(), strict=True):
        parking.put_back(got.T[3:])
        assert name == wanted_name
        np.testing.assert_array_equal(got, want)


def test_a_full_disk_loses_nothing():
    code = """
        import resource
        from tests.runtime.test_parking import parking, weights
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
        for weight in parking.parked(weights()).values():
            print(f"{weight.mean():.0f}{weight.flags.writeable:d}")
    """
    assert run_python(code).stdout.split() == ["11", "21", "30", "41", "51"]
