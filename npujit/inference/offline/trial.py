"""Makes one batch to time a model on, from the user's files or from the shapes that it declares."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npujit.data import opening
from npujit.data.options import DataOptions
from npujit.inference.definition import Definition, SizeRange, shape_text
from npujit.inference.model import Model
from npujit.inference.offline import feed, sources
from npujit.inference.offline.plan import USUAL_BATCH_SIZE
from npujit.lowering.ir.value_info import ValueInfo
from npujit.runtime.base import chips, dtypes
from npujit.runtime.base.dtypes import NDArray, TensorType
from npujit.runtime.base.errors import ArgumentError, ShapeError

_NO_OPTIONS = DataOptions()


def trial_batch(
    definition: Definition, texts: Sequence[str], batch_size: int | None
) -> list[NDArray]:
    """Returns the inputs of a model that already takes all that `texts` name."""
    return trial(Model(definition), texts, batch_size)[1]


def trial(
    model: Model, texts: Sequence[str], batch_size: int | None, options: DataOptions = _NO_OPTIONS
) -> tuple[Model, list[NDArray]]:
    """Returns the model as it is to run, and its inputs. `texts` are the `--input` flags.

    The model's own batch sizes win over `batch_size`.
    """
    if not texts:
        if options != _NO_OPTIONS:
            raise ArgumentError("The flags for texts, images and their results need --input.")
        size = batch_size or min(model.batch_sizes, default=1)
        return model, _generated(model, size)
    paths = [place.path for place in sources.places(model.inputs, texts)]
    are_arrays = not any(opening.reads(path, options, ()) for path in paths)
    if are_arrays and batch_size is None and options == _NO_OPTIONS:
        fed = model.feeding(sources.names_in(model.inputs, texts))
        columns = sources.from_paths(fed.inputs, texts)
        counts = {c.count for c in columns if not fed.definition.is_static(c.input)} - {None}
        if len(counts) != 1:  # they are operands, and not rows of samples
            return fed, [column.whole() for column in columns]
    opened = feed.from_flags(model, texts, options, batch_size or USUAL_BATCH_SIZE)
    return opened.model, opened.first_batch()


def _generated(model: Model, batch_size: int) -> list[NDArray]:
    """Floats are uniform in [0, 1). Integers are 0, which is a valid index into anything."""
    definition = model.definition
    gears = definition.fixed_signatures() if definition.gear_shapes else []
    pairs = zip(definition.inputs, model.row_analysis.sample_axes().axes, strict=True)
    types = gears[0] if gears else [_type(definition, x, at or 0, batch_size) for x, at in pairs]
    if sum(type.nbytes for type in types) > chips.HOST.memory_bytes // 4:
        raise ShapeError(
            f"Inputs of ({', '.join(map(str, types))}) are too large for this machine's memory."
        )
    random = np.random.default_rng(0).random
    return [
        np.asarray(random(shape, np.float32), dtype)
        if dtypes.info(dtype).kind == "f"
        else np.full(shape, dtype == dtypes.BOOL, dtype)
        for shape, dtype in types
    ]


def _type(definition: Definition, input: ValueInfo, batch_axis: int, batch_size: int) -> TensorType:
    if definition.is_static(input):
        raise ShapeError(
            f"The values of the input {input.name!r} decide a shape, so they cannot be made up. "
            "Give --input."
        )
    shape = []
    for axis, extent in enumerate([None, None] if input.shape is None else input.shape):
        if isinstance(extent, int):
            shape.append(extent)
        elif axis == batch_axis:
            shape.append(batch_size)
        elif isinstance(extent, SizeRange):
            shape.append(extent.largest)
        else:
            raise ShapeError(
                f"The input {input.name!r} has shape {shape_text(input.shape)}, which leaves more "
                f'than the batch open. Give --input, or --input_shape "{input.name}:SIZE,SIZE,...".'
            )
    return TensorType(tuple(shape), input.dtype)
