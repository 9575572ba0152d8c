"""Runs whole programs for Arm under QEMU, with the runtime's own launcher on one thread.

The tools are in Debian's qemu-user and binutils-aarch64-linux-gnu.
"""

import os
import shutil
import string
import subprocess

import ml_dtypes
import numpy as np
import pytest

import npujit
from npujit import lax, nn
from npujit.lowering import cpus
from npujit.lowering.ir.builder import Builder
from npujit.lowering.ir.ops import narrow
from npujit.lowering.options import Options
from npujit.lowering.passes.quantised import dots
from npujit.lowering.pipeline import Lowering
from npujit.runtime.base import sizes
from npujit.runtime.base.chips import HOST
from npujit.runtime.base.dtypes import INT32, TensorType
from npujit.runtime.executable import ENTRY
from npujit.runtime.native import abi, support, toolchain
from tests.support import normal

TOOLS = ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld")
pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or all(map(shutil.which, TOOLS))), reason=f"It needs {TOOLS}."
)

# It calls the entry, writes the results to standard output, and exits with the entry's status.
START = """
        .global _start, clock_gettime
_start: ldr x0, =buffers; ldr x1, =arena; ldr x2, =context; bl {entry}; mov x19, x0
        mov x0, 1; ldr x1, =output0; ldr x2, =end; sub x2, x2, x1; mov x8, 64; svc 0
        mov x0, x19; mov x8, 93; svc 0
clock_gettime: stp xzr, xzr, [x1]; ret
        .lcomm arena, {arena_bytes}
        .lcomm scratch, {scratch_bytes}
        .lcomm pool, {pool_bytes}
        .data
        .balign 64
buffers: .quad {buffers}
context: .quad {context}
        .quad {launch_sizes}
sizes:  .quad {symbols}
"""


def launcher(target):
    fields = {"pause": support._PAUSE["aarch64"], "object_header_bytes": 16}
    text = string.Template(support._SOURCE.read_text()).substitute(support._placeholders() | fields)
    return toolchain.object_code(text, target._replace(features="-outline-atomics"))


def emulated(lowering, inputs, folder):
    """Links the program with its constants and inputs, runs it, and returns its results."""
    symbols = lowering.guards.values
    types, arena_bytes, launch_sizes = sizes.evaluate(
        (
            tuple(lowering.traced.output_types),
            lowering.memory.arena_bytes,
            lowering._entry.launch_sizes,
        ),
        symbols,
    )
    arrays = [constant.value() for constant in lowering.program.constants] + [*inputs]
    files = {f"input{number}": array.tobytes() for number, array in enumerate(arrays)}
    lengths = [sizes.ceil_divide(type.nbytes, 64) * 64 for type in types]
    outputs = {f"output{number}": length for number, length in enumerate(lengths)}
    filled = {"pool", "scratch", "sizes"}
    start = START.format(
        entry=ENTRY,
        arena_bytes=arena_bytes + 64,
        scratch_bytes=abi.SCRATCH_BYTES,
        pool_bytes=8 * len(abi.Pool.FIELDS),
        buffers=", ".join([*files, *outputs]),
        context=", ".join(field if field in filled else "0" for field in abi.Context.FIELDS),
        launch_sizes=", ".join(map(str, reversed(launch_sizes))),
        symbols=", ".join(map(str, symbols)),
    )
    start += "".join(f'.balign 64\n{name}: .incbin "{name}"\n' for name in files)
    start += "".join(f".balign 64\n{name}: .skip {length}\n" for name, length in outputs.items())
    codes = [launcher(lowering.options.cpu.target), *lowering.object_code()]
    objects = {f"{number}.o": each.code for number, each in enumerate(codes)}
    for name, content in {**files, **objects, "start.s": f"{start}end:\n".encode()}.items():
        (folder / name).write_bytes(content)
    for command in [
        ["aarch64-linux-gnu-as", "start.s", "-o", "start.o"],
        # The launcher also names Python and pthreads, which it never calls here.
        ["aarch64-linux-gnu-ld", "--unresolved-symbols=ignore-all", "start.o", *objects],
        ["qemu-aarch64", "a.out"],
    ]:
        written = subprocess.check_output(command, cwd=folder, timeout=120)
    offsets = np.cumsum([0, *lengths[:-1]])
    return [np.ndarray(*type, written, offset) for type, offset in zip(types, offsets, strict=True)]


@pytest.fixture
def on_arm(monkeypatch, tmp_path):
    def run(function, *args, **options):
        with monkeypatch.context() as patch:
            patch.setenv("NPUJIT_CPU", "generic")
            lowered = npujit.jit(function, device="cpu", **options).lower(*args)
        return emulated(lowered._lowering, args, tmp_path)

    return run


@pytest.mark.parametrize("features", ["", "+dotprod"])
def test_an_integer_product_is_exact(tmp_path, rng, features):
    generic = cpus.named("generic")
    cpu = generic._replace(target=generic.target._replace(features=features))
    dot = dots.available(cpu)[0]
    lowest, highest = (-128, 127) if features else (-128, 255)
    codes = rng.choice([lowest, highest, 77, -3], (13 + 39, 132 * dot.depths))
    words = codes.astype(dot.left).view(INT32)
    left, right = words[:13], words[13:].T.copy()

    build = Builder()
    operands = [build.parameter(TensorType(x.shape, INT32)) for x in (left, right)]
    graph = build.finish([build(narrow.dot_matmul, *operands, dot=dot)])
    lowering = Lowering(graph, Options(npujit.Policy(), HOST, cpu))
    assert ("sdot" if features else "smull") in lowering.as_text("asm")
    (result,) = emulated(lowering, [left, right], tmp_path)
    np.testing.assert_array_equal(result, narrow.dot_matmul.reference(left, right, dot))


@pytest.mark.parametrize("dynamic_shapes", [None, "rows, _"])
def test_a_transformer_layer(on_arm, rng, dynamic_shapes):
    w = normal(rng, 136, 72) / 12

    def layer(x):
        hidden = nn.layer_norm(nn.gelu(x @ w))
        return nn.softmax(hidden @ hidden.T / 72) @ x

    x = normal(rng, 23, 136)
    (result,) = on_arm(layer, x, dynamic_shapes=dynamic_shapes)
    np.testing.assert_allclose(result, layer(x.astype(float)), atol=1e-5)


def test_convolutions(on_arm, rng):
    """Small whole numbers keep Winograd's sums exact too."""
    x, dense, depthwise = (
        rng.integers(-3, 4, shape).astype(np.float32)
        for shape in [(1, 24, 9, 10), (26, 24, 3, 3), (26, 1, 3, 3)]
    )

    def layers(x):
        hidden = nn.relu(nn.conv2d(x, dense, padding=1))
        return nn.conv2d(hidden, depthwise, stride=2, groups=26)

    np.testing.assert_array_equal(on_arm(layers, x)[0], layers(x))


def test_elementary_functions(on_arm, rng):
    x = np.append(normal(rng, 30) * 10, np.float32([0, np.inf, -np.inf, np.nan, 1e-40, 1e30, -90]))
    functions = np.exp, np.log, np.tanh, np.sin, np.sqrt, np.arctan
    results = on_arm(lambda x: [function(x) for function in functions], x)
    for function, result in zip(functions, results, strict=True):
        with np.errstate(all="ignore"):
            want = function(x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(result, want, rtol=1e-6, atol=3e-45, err_msg=function.__name__)


def test_conversions_and_comparisons(on_arm, rng):
    def convert(x):
        halves = x.astype(np.float16), x.astype(ml_dtypes.bfloat16)
        return *halves, np.maximum(x, 0), np.rint(x), np.max(x), np.argmax(x), np.sort(x)

    x = np.append(normal(rng, 30) * 1e3, np.float32([2049, 257, 2.5, 65520, 3e-8, np.nan, np.inf]))
    with np.errstate(all="ignore"):
        wanted = convert(x)
    for result, want in zip(on_arm(convert, x), wanted, strict=True):
        np.testing.assert_array_equal(result.astype(float), want.astype(float))


def test_a_loop_with_a_gather(on_arm, rng):
    x, order = rng.integers(-99, 99, 21), rng.permutation(21)
    (result,) = on_arm(lambda x, i: lax.fori_loop(0, 5, lambda n, y: y[i] // 2 + n, x), x, order)
    for step in range(5):
        x = x[order] // 2 + step
    np.testing.assert_array_equal(result, x)
