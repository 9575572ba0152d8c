"""Runs the NEON dot kernels under QEMU, from Debian's qemu-user and binutils-aarch64-linux-gnu."""

import shutil
import subprocess

import numpy as np
import pytest

import npujit
from npujit.lowering import cpus
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.ops import narrow
from npujit.lowering.knobs import UNTUNED
from npujit.lowering.llvm import modules
from npujit.lowering.options import Options
from npujit.lowering.passes.quantised import dots
from npujit.lowering.program.schedule import schedule
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import INT32, TensorType
from npujit.runtime.native import toolchain
from npujit.runtime.native.abi import SCRATCH_BYTES

TOOLS = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")
pytestmark = pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"It needs {TOOLS}.")

# It calls a kernel for each of its chunks, and writes the result to standard output.
PROGRAM = """
        .global _start
_start: mov x19, 0
next:   ldr x0, =arguments; mov x1, x19; ldr x2, =scratch; bl {kernel}
        add x19, x19, 1; cmp x19, {chunks}; b.lt next
        mov x0, 1; ldr x1, =result; ldr x2, ={result_bytes}; mov x8, 64; svc 0
        mov x0, 0; mov x8, 93; svc 0
        .data
arguments: .quad {arguments}
left:   .incbin "left"
right:  .incbin "right"
        .lcomm result, {result_bytes}
        .lcomm scratch, {scratch_bytes}
"""


@pytest.mark.parametrize("features", ["", "+dotprod"])
def test_a_neon_product_is_exact(tmp_path, rng, features):
    generic = cpus.named("generic")
    cpu = generic._replace(target=generic.target._replace(features=features))
    dot = dots.available(cpu)[0]
    lowest, highest = (-128, 127) if features else (-128, 255)
    codes = rng.choice([lowest, highest, 77, -3], (13 + 39, 132 * dot.depths))
    words = codes.astype(dot.left).view(INT32)
    left, right = words[:13], words[13:].T.copy()

    build = Builder()
    operands = [build.parameter(TensorType(x.shape, INT32)) for x in (left, right)]
    program = schedule(build.finish([build(narrow.dot_matmul, *operands, dot=dot)]), UNTUNED)
    options = Options(npujit.Policy(), HOST, cpu)
    ((launch, module),) = modules.kernel_modules(program, options, lambda _: UNTUNED).items()
    assembly = "".join(toolchain.assembly(*unit) for unit in module.units)
    assert ("sdot" if features else "smull") in assembly

    expected = narrow.dot_matmul.reference(left, right, dot)
    buffers = [*program.inputs, *program.outputs]
    labels = dict(zip(buffers, ["left", "right", "result"], strict=True))
    start = PROGRAM.format(
        kernel=module.callee.symbol,
        chunks=module.callee.chunks,
        arguments=", ".join(labels[argument.buffer.storage()] for argument in launch.arguments),
        result_bytes=expected.nbytes,
        scratch_bytes=SCRATCH_BYTES,
    )
    objects = {f"{n}.o": toolchain.object_code(*unit).code for n, unit in enumerate(module.units)}
    files = {"left": left, "right": right, "start.s": start.encode(), **objects}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for command in [
        ["aarch64-linux-gnu-as", "start.s", "-o", "start.o"],
        ["aarch64-linux-gnu-ld", "start.o", *objects],
        ["qemu-aarch64", "a.out"],
    ]:
        output = subprocess.check_output(command, cwd=tmp_path, timeout=120)
    np.testing.assert_array_equal(np.frombuffer(output, INT32), expected.ravel())
