"""A model's inputs, from the files that `--input` names."""

from __future__ import annotations

import pathlib
import zipfile
import zlib
from collections.abc import Sequence

import numpy as np

from npujit.onnx.value_info import ValueInfo
from npujit.runtime.dtypes import NDArray
from npujit.runtime.errors import ArgumentError, FileError

HELP = "An .npz with an array for each input's name, or one NAME.npy for each. May be repeated."


def read(files: Sequence[str], inputs: Sequence[ValueInfo]) -> tuple[NDArray, ...]:
    """In the order of `inputs`. Other arrays are left aside, and a lone array needs no name."""
    arrays: dict[str, NDArray] = {}
    for file in files:
        found = _arrays(file)
        if repeated := sorted(found.keys() & arrays.keys()):
            raise ArgumentError(f"{file} gives {repeated[0]!r} a second time.")
        arrays |= found
    if len(arrays) == len(inputs) == 1:
        return (*arrays.values(),)
    if missing := [input.name for input in inputs if input.name not in arrays]:
        raise ArgumentError(
            f"--input has no array named {', '.join(missing)}. It has: {', '.join(arrays)}. "
            f"Save them with np.savez(path, {missing[0]}=...)."
        )
    return tuple(arrays[input.name] for input in inputs)


def _arrays(file: str) -> dict[str, NDArray]:
    try:
        with pathlib.Path(file).open("rb") as opened:
            loaded = np.load(opened)
            return {pathlib.Path(file).stem: loaded} if type(loaded) is np.ndarray else {**loaded}
    except OSError as error:
        raise FileError(f"{file} cannot be read: {error.strerror}.") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(
            f"{file} is not a whole .npy or .npz file of numbers. Write it with np.savez."
        ) from None
