import numpy as np
import pytest

import npujit
from tests.support import assert_like_numpy, normal, run_python


@pytest.mark.parametrize("shape", [(64, 128), (131, 77), (5, 1003), (1003, 7)])
def test_a_transposed_matrix_of_any_size(shape, rng, each_cpu):
    assert_like_numpy(lambda x: x.T, normal(rng, *shape))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.int64])
def test_every_width_of_element(dtype, rng):
    assert_like_numpy(lambda x: x.T, rng.integers(0, 3, (70, 90)).astype(dtype))


def test_turned_and_plain_operands_in_one_formula(rng):
    def function(x, y, row):
        return np.transpose(x, (2, 0, 3, 1))[:, :, 1:] * y + row

    arguments = normal(rng, 3, 70, 2, 21), normal(rng, 2, 3, 20, 70), normal(rng, 70)
    assert_like_numpy(function, *arguments, atol=1e-6)
    assert "tile" in npujit.jit(function).lower(*arguments).as_text("loops")


def test_a_ragged_corner_in_a_program_of_very_many_kernels_does_not_abort_llvm():
    """Only code for AVX-512 did, which any x86 or Arm host can generate."""
    code = """
        import numpy as np, npujit
        from npujit.lowering.llvm import modules

        modules._MANY_KERNELS = 0
        for shape in [(66, 66), (66, 65), (67, 66), (67, 67)]:
            lowered = npujit.jit(lambda x: x.T * 2).lower(np.ones(shape, np.float32))
            print("zmm" in lowered.as_text("asm"))
    """
    assert run_python(code, NPUJIT_CPU="x86-64-v4").stdout.split() == ["True"] * 4
