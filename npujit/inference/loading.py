"""`load`: telling what a file is by its first bytes, and opening it as a model."""

from __future__ import annotations

import dataclasses
import os
import pathlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from npujit.data import model_folder
from npujit.inference import declaring, file_cache, foreign
from npujit.inference.batching import split
from npujit.inference.definition import Definition, merged
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime import devices
from npujit.runtime.base import chips
from npujit.runtime.base.errors import (
    ArgumentTypeError,
    FileError,
    ModelError,
    ModelNotFoundError,
    warn,
)
from npujit.runtime.devices import DeviceLike

if TYPE_CHECKING:
    import onnx

ModelSource: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto"


def load(
    source: ModelSource,
    *,
    policy: Policy | str | None = None,
    soc_version: str | None = None,
    device: DeviceLike | Sequence[DeviceLike] | None = None,
    input_shapes: declaring.InputShapes | None = None,
    batch_sizes: Iterable[int] | None = None,
) -> Model:
    """Opens an ONNX file, a Hugging Face folder, an `onnx.ModelProto` or a saved model.

    `policy` wins over a saved policy, and `soc_version` over the chip of both. For ONNX graphs,
    `input_shapes={"x": (-1, 3, 224, 224)}` fixes dimensions, and `batch_sizes` declares the sizes
    that every batch is padded or split onto. With `device=[0, 1]`, the model runs in consecutive
    stages, one on each device.
    """
    overlay = merged(Overlay.of(policy), Overlay.of(soc_version=soc_version))
    sizes = split.checked_sizes(batch_sizes)
    device = devices.one_or_split(device)
    is_emulated_npu = device is None or devices.resolve(device).kind == "ascend"
    definition = declaring.declare(read(source, overlay), input_shapes or {}, sizes)
    saved, selected = definition.chip, chips.selected_ascend_chip()
    # ATC's command line names the chip, so the default chip says nothing against that choice.
    is_chosen = overlay.chip or (definition.conversion and not os.environ.get("NPUJIT_SOC"))
    if is_emulated_npu and saved and saved != selected and not is_chosen:
        warn(
            f"This model was saved for {saved.name}, and runs with that chip's numerics, although "
            f"NPUJIT_SOC selects {selected.name}. Set NPUJIT_SOC={saved.name}, or convert it with "
            f"`npujit compile --soc_version {selected.name}`."
        )
    return Model(definition.overlaid(overlay), device)


def read(source: ModelSource, overlay: Overlay | None = None) -> Definition:
    """`overlay` is not applied. Its toolchain only says how safetensors become a graph."""
    if hasattr(source, "graph") and hasattr(source, "opset_import"):
        from npujit.inference import parsing

        return parsing.from_onnx(source)
    if not isinstance(source, str | os.PathLike):
        makers = " npujit.export makes a model of a function, and from_torch of a PyTorch module."
        advice = makers if callable(source) else ""
        raise ArgumentTypeError(
            f"load takes a path or an onnx.ModelProto, not {type(source).__name__}.{advice}"
        )
    path = pathlib.Path(source)
    if os.path.isdir(path) and model_folder.has_only_safetensors(path):
        from npujit.inference import pytorch

        return pytorch.from_folder(path, overlay or Overlay())
    if os.path.isdir(path):
        path = model_folder.model_file(path)
    if not os.path.isfile(path):
        raise ModelNotFoundError(f"There is no model at {path}: it is not a file.")
    try:
        with path.open("rb") as file:
            head = file.read(foreign.HEAD_BYTES)
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from None
    if not head:
        raise ModelError(f"{path} is empty. Was its download or copy cut short?")
    is_known = head.startswith((foreign.ONNX_START, *foreign.ZIP_STARTS))
    if not is_known and (sentence := foreign.by_signature(head)):
        raise ModelError(f"{path} {sentence}")  # without reading what may be gigabytes
    definition = file_cache.open_model(path, head)
    onnx_file = None if head.startswith(foreign.ZIP_STARTS) else path.absolute()
    return dataclasses.replace(definition, folder=model_folder.around(path), onnx_file=onnx_file)
