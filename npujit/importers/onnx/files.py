"""Reading ONNX files, and taking the weights out of them."""

from __future__ import annotations

import contextlib
import copy
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper, shape_inference

from npujit.importers import limits
from npujit.importers.onnx import element_types
from npujit.runtime import threads
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentTypeError, ModelError, UnsupportedError
from npujit.runtime.cache import weights

_LARGEST_INLINE_BYTES = 4096  # a larger tensor is a weight
_LARGEST_MESSAGE = 2**31  # protobuf's own limit
_KNOWN_TYPES = frozenset(onnx.TensorProto.DataType.values())


class NotOnnxError(ModelError):
    """The file as a whole is no ONNX model. Whoever opened it may be able to say what it is."""


def read(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size >= _LARGEST_MESSAGE:
                raise NotOnnxError(
                    f"{path} is not an ONNX file, which is smaller than 2 GiB. Larger weights are "
                    "saved beside it, as external data."
                )
            return parse(file.read(), str(path))
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    if not isinstance(model, onnx.ModelProto):
        raise ArgumentTypeError(f"Pass a path or an onnx.ModelProto, not {type(model).__name__}.")
    return copy.deepcopy(model)


def parse(content: bytes, label: str) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:  # opsets are written last
        raise NotOnnxError(
            f"{label} is truncated, or is not an ONNX file. Fetch or export it again."
        )
    return model


def type_outputs(model: onnx.ModelProto) -> None:
    """To look at a value inside a model, people list it as an output by its name alone."""
    outputs = model.graph.output
    if untyped := [number for number, output in enumerate(outputs) if not output.type.ByteSize()]:
        with contextlib.suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = shape_inference.infer_shapes(model).graph
            known = {each.name: each.type for each in (*graph.output, *graph.value_info)}
            for number in untyped:
                outputs[number].type.CopyFrom(known[outputs[number].name])


def drop_initializers(model: onnx.ModelProto, names: Collection[str]) -> None:
    graph = model.graph
    for dense in [tensor for tensor in graph.initializer if tensor.name in names]:
        graph.initializer.remove(dense)
    for sparse in [tensor for tensor in graph.sparse_initializer if tensor.values.name in names]:
        graph.sparse_initializer.remove(sparse)


def take_weights(
    model: onnx.ModelProto,
    folder: Path | None,
    before_reading: Callable[[str], None],
    meanwhile: Callable[[], object],
) -> dict[str, NDArray]:
    """Moves the large tensors out of `model`, and all external data in. `weight_key` links them.

    Another thread starts to copy the weights to disk while this one runs `meanwhile`.
    """
    tensors = [*tensors_of(model)]
    sizes = [unpacked_bytes(tensor.dims, tensor.data_type) for tensor in tensors]
    limits.UNPACKED_BYTES.check(sum(sizes))
    for location, tensor in {weight_key(tensor): tensor for tensor in tensors}.items():
        if location is not None:
            _check_location(tensor.name, location, folder)
            before_reading(location)

    large = []
    for tensor, size in zip(tensors, sizes, strict=True):
        # A quantised weight that was inline would be folded to floats, which no pass can undo.
        is_quantised = len(tensor.dims) > 1 and size == math.prod(tensor.dims)
        is_large = size * (4 if is_quantised else 1) > _LARGEST_INLINE_BYTES
        if is_large and element_types.is_supported(tensor.data_type):
            large.append(tensor)
        elif weight_key(tensor) is not None:
            tensor.CopyFrom(numpy_helper.from_array(to_array(tensor, folder), tensor.name))

    if sum(sizes) > weights.UNSPILLED_BYTES:
        # Each further thread would add one more weight to the peak memory.
        arrays = threads.in_parallel(
            lambda tensor: weights.spill(to_array(tensor, folder)),
            large,
            meanwhile=meanwhile,
            most_threads=2,
        )
    else:
        arrays = [to_array(tensor, folder) for tensor in large]

    taken = {}
    for number, (tensor, array) in enumerate(zip(large, arrays, strict=True)):
        key = f"{number}:{tensor.name}"
        taken[key] = array
        tensor.CopyFrom(placeholder(tensor, key))
    return taken


def placeholder(tensor: onnx.TensorProto, key: str) -> onnx.TensorProto:
    return onnx.TensorProto(
        name=tensor.name,
        dims=tensor.dims,
        data_type=tensor.data_type,
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value=key)],
    )


def weight_key(tensor: onnx.TensorProto) -> str | None:
    """Where the values are, unless they are in the tensor itself."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def to_array(tensor: onnx.TensorProto, folder: Path | None = None) -> NDArray:
    location = weight_key(tensor)
    if tensor.data_type not in _KNOWN_TYPES:
        raise UnsupportedError(
            f"The tensor {tensor.name!r} has the element type {tensor.data_type}, which the "
            "installed onnx package does not know. Upgrade onnx, or export it with another type."
        )
    try:
        if location is not None and folder is None:
            _check_location(tensor.name, location, folder)
        return numpy_helper.to_array(tensor, None if folder is None else str(folder))
    except ModelError:
        raise
    except (ValueError, TypeError, KeyError, OSError, onnx.checker.ValidationError) as error:
        place = "" if location is None else f" from {location}"
        raise ModelError(
            f"The tensor {tensor.name!r} cannot be read{place}: {str(error).rstrip('.')}. The "
            "file is truncated or damaged; fetch or export it again."
        ) from None


def _check_location(name: str, location: str, folder: Path | None) -> None:
    """`onnx` refuses all of these too, in words that give no way out."""
    subject = f"The tensor {name!r} is external data in {location!r}"
    if folder is None:
        raise ModelError(
            f"{subject}, and a ModelProto does not say which folder that is in. Pass the model's "
            "path, or load it with load_external_data=True."
        )
    path = folder / location
    if os.path.isabs(location) or not path.parent.resolve().is_relative_to(folder.resolve()):
        raise ModelError(
            f"{subject}, which is outside the model's folder and is not read. Save the model "
            "again, with its data beside it."
        )
    if path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1):
        raise ModelError(
            f"{subject}, which is a link, and onnx does not follow links. Copy the model and its "
            "data into one folder (cp -L), or download them from Hugging Face with local_dir=."
        )
    if not path.is_file():
        raise ModelError(f"{subject}, and {path} is missing. Put that file beside the model.")
    with path.open("rb") as file:
        if file.read(24).startswith(b"version https://git-lfs"):
            raise ModelError(f"{subject}, which is a Git LFS pointer. Run `git lfs pull`.")


def densified(sparse: onnx.SparseTensorProto) -> NDArray:
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    try:
        dense = np.zeros(sparse.dims, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[*indices.T] = values
    except (ValueError, IndexError, TypeError) as error:
        raise ModelError(f"The sparse tensor {sparse.values.name!r} is invalid: {error}.") from None
    return dense


def unpacked_bytes(shape: Iterable[int], element_type: int) -> int:
    return abs(math.prod(shape)) * element_types.item_size(element_type)


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    pending: list[Iterable[onnx.NodeProto]] = [model.graph.node]
    pending += [function.node for function in model.functions]
    while pending:
        for attribute in (attribute for node in pending.pop() for attribute in node.attribute):
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("g"):
                yield from attribute.g.initializer
                pending.append(attribute.g.node)
