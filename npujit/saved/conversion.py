"""A `Conversion` holds what ATC's flags add around an ONNX graph: gears, AIPP and other dtypes.

`npujit atc` makes one, a saved model keeps it, and `inference/converted.py` applies it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base.dtypes import Shape

GEAR_KINDS = ("batch_size", "image_size", "dims")  # ATC's flag for each is --dynamic_<kind>.
YUV420SP = "YUV420SP_U8"
# By AIPP's name for an image format: the length of the input's last axis.
STORED_CHANNELS = {"RGB888_U8": 3, YUV420SP: 1, "YUV400_U8": 1, "XRGB8888_U8": 4}


class Gears(NamedTuple):
    """These are the sets of sizes that a model was built for.

    A gear is `(rows,)`, `(height, width)`, or a size for each open dimension of the inputs, in
    the model's order.
    """

    kind: str  # It is one of `GEAR_KINDS`.
    values: tuple[tuple[int, ...], ...]


class Aipp(NamedTuple):
    """These are the settings of static AIPP for one input, under the names of the vendor's file.

    A step that is switched off has zeros for its sizes. So has a source size that a gear decides.
    """

    input: str
    input_format: str  # It is a key of `STORED_CHANNELS`.
    src_image_size_h: int
    src_image_size_w: int
    rbuv_swap_switch: bool
    ax_swap_switch: bool
    load_start_pos_h: int
    load_start_pos_w: int
    crop_size_h: int
    crop_size_w: int
    csc_switch: bool
    matrix: tuple[int, ...]  # It has 3 rows of 3.
    input_bias: tuple[int, ...]
    output_bias: tuple[int, ...]
    mean_chn: tuple[int, ...]  # This and the next two have a value for each of 4 channels.
    min_chn: tuple[float, ...]
    var_reci_chn: tuple[float, ...]
    top_padding_size: int
    bottom_padding_size: int
    left_padding_size: int
    right_padding_size: int
    padding_value: float

    def image_shape(self, graph_shape: tuple[Any, ...]) -> tuple[Any, ...]:
        """Returns the shape of the uint8 images that become an NCHW input of this shape."""
        rows, _, height, width = graph_shape
        height = self.src_image_size_h or height
        width = self.src_image_size_w or width
        if self.input_format == YUV420SP:  # Half as many rows of chroma follow the luma.
            height = height * 3 // 2 if isinstance(height, int) else None
        return rows, height, width, STORED_CHANNELS[self.input_format]


class Conversion(NamedTuple):
    graph_inputs: tuple[ValueInfo, ...]  # The graph takes these, after AIPP and casts.
    output_labels: tuple[str, ...]  # ACL shows these, such as "Conv_3:0:y", as the outputs' names.
    gears: Gears | None = None  # Batch sizes are not here: any model can declare those.
    aipp: tuple[Aipp, ...] = ()

    def gear_shapes(self) -> list[tuple[Shape, ...]]:
        """Returns the shapes of the caller's inputs at each gear."""
        if self.gears is None:
            return []
        return [self._shapes_at(self.gears.kind, gear) for gear in self.gears.values]

    def _shapes_at(self, kind: str, gear: tuple[int, ...]) -> tuple[Shape, ...]:
        aipp = {each.input: each for each in self.aipp}
        sizes = iter(gear)
        shapes = []
        for input in self.graph_inputs:
            if kind == "image_size":  # Each image takes the whole gear.
                sizes = iter(gear)
            shape = tuple(n if isinstance(n, int) else next(sizes) for n in input.shape or ())
            shapes.append(aipp[input.name].image_shape(shape) if input.name in aipp else shape)
        return tuple(shapes)
