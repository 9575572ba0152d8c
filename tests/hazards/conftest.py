import os

import pytest


@pytest.fixture
def seeds():
    """Gives a fuzzer its seeds. NPUJIT_FUZZ_CASES sets how many, and NPUJIT_FUZZ_SEED the first."""

    def seeds(count):
        first = int(os.environ.get("NPUJIT_FUZZ_SEED", "0"))
        return range(first, first + int(os.environ.get("NPUJIT_FUZZ_CASES", count)))

    return seeds
