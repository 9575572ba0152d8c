"""Convolution problems, and their three results by PyTorch's definition, in float64."""

from dataclasses import dataclass

import numpy as np

import npujit
from npujit import nn
from npujit.device_context.gpu import op_tuning
from npujit.lowering.ir import ops

EXACT = npujit.Policy(conv_allow_hf32=False, conv_allow_tf32=False)


def select(direction, algorithm):
    getattr(op_tuning, f"conv_{direction}_algo")(algorithm)


def ran(lowered):
    """The algorithms that a program's kernels are labelled with, once its ops bear them out."""
    words = lowered.as_text("fused").split()
    labels = {word.removeprefix("algorithm=") for word in words if word.startswith("algorithm=")}
    assert labels <= _algorithms_that_fit(lowered._lowering.optimised)
    return labels


def _algorithms_that_fit(graph):
    """Tells the methods apart by the matrix products of one 2D convolution on finite data."""
    blocks = [node.attrs["body"] for node in graph.nodes if node.op is ops.parallel_map]
    nodes = [node for each in (graph, *blocks) for node in each.nodes]
    used = {node.op for node in nodes}
    if ops.matmul not in used:
        return {"direct"}
    product = next(node for node in nodes if node.op is ops.matmul)
    batch = product.shape[:-2]
    if len(batch) == 3:  # two frequencies and the group
        return {"fft", "fft_tiling"} if max(batch[:2]) <= 16 else {"fft"}
    if len(batch) == 2 and batch[0] in (16, 36):  # the points of a tile, and the group
        return {"winograd" if batch[0] == 16 else "winograd_nonfused"}
    is_in_parts = len(batch) == 2 and batch[1] > 1
    if ops.gather in used:
        return {"algo_3" if is_in_parts else "precomp_gemm"}
    if ops.scatter in used or is_in_parts:
        return {"algo_0"}
    return {"gemm"} if product.args[0].op is ops.materialise else {"implicit_gemm", "algo_1"}


@dataclass(frozen=True)
class Case:
    size: tuple
    kernel: tuple = (3, 3)
    channels: int = 3  # in a group
    filters: int = 5
    batch: int = 2
    groups: int = 1
    stride: tuple = (1, 1)
    dilation: tuple = (1, 1)
    padding: tuple = ((0, 0), (0, 0))

    @classmethod
    def random(cls, rng, *, for_winograd=False):
        def pair(low, high):
            return tuple(rng.integers(low, high + 1, 2).tolist())

        steps = {"kernel": pair(1, 5), "stride": pair(1, 3), "dilation": pair(1, 3)}
        case = cls(
            pair(1, 21),
            channels=int(rng.choice([1, 3, 8, 19])),
            filters=int(rng.choice([1, 5, 16, 21])),
            batch=int(rng.integers(1, 4)),
            groups=int(rng.choice([1, 1, 2, 3])),
            padding=(pair(0, 3), pair(0, 3)),
            **({} if for_winograd else steps),
        )
        return case if min(case.outputs) > 0 else cls.random(rng, for_winograd=for_winograd)

    @property
    def outputs(self):
        axes = zip(self.size, self.padding, self.kernel, self.dilation, self.stride, strict=False)
        return tuple((n + sum(pad) - (k - 1) * d - 1) // s + 1 for n, pad, k, d, s in axes)

    def arrays(self, rng, dtype=np.float32):
        """x, w and dy."""
        shapes = [
            (self.batch, self.groups * self.channels, *self.size),
            (self.groups * self.filters, self.channels, *self.kernel),
            (self.batch, self.groups * self.filters, *self.outputs),
        ]
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]

    def conv(self, x, w):
        arguments = {name: getattr(self, name) for name in ("stride", "padding", "dilation")}
        return nn.conv2d(x, w, groups=self.groups, **arguments)

    def function(self, direction):
        """Takes x, w and dy."""
        if direction == "fprop":
            return lambda x, w, dy: self.conv(x, w)
        return lambda x, w, dy: npujit.vjp(self.conv, x, w)[1](dy)[direction == "wgrad"]

    def reference(self, x, w, dy):
        """One output pixel at a time, by direction."""
        x, w, dy = (np.asarray(array, np.float64) for array in (x, w, dy))
        padded = np.pad(x, [(0, 0), (0, 0), *self.padding])
        y, dx, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(w)
        for group, *pixel in np.ndindex(self.groups, *self.outputs):
            channels, filters = (
                slice(group * count, (group + 1) * count) for count in (self.channels, self.filters)
            )
            axes = zip(pixel, self.stride, self.kernel, self.dilation, strict=True)
            window = [slice(at * s, at * s + (k - 1) * d + 1, d) for at, s, k, d in axes]
            patch, slope = padded[:, channels, *window], dy[:, filters, *pixel]
            y[:, filters, *pixel] = np.einsum("nchw,ochw->no", patch, w[filters])
            dx[:, channels, *window] += np.einsum("no,ochw->nchw", slope, w[filters])
            dw[filters] += np.einsum("no,nchw->ochw", slope, patch)
        inside = [slice(a, a + n) for (a, _), n in zip(self.padding, self.size, strict=True)]
        return {"fprop": y, "dgrad": dx[:, :, *inside], "wgrad": dw}


def assert_close(got, want, tolerance=1e-5):
    """Relative to the largest element, since transforms spread error over a tile."""
    got = np.asarray(got, np.float64)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0))
