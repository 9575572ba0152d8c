"""Finds things in a Hugging Face folder: the ONNX file, the settings beside it, and the labels."""

from __future__ import annotations

import json
import os
import pathlib
from typing import Any

from npujit.runtime.base.errors import FileError, ModelNotFoundError

_SUBFOLDER = "onnx"


def _onnx_files(folder: pathlib.Path) -> list[pathlib.Path]:
    found = sorted([*folder.glob("*.onnx"), *folder.glob(f"{_SUBFOLDER}/*.onnx")])
    return [path for path in found if not path.name.startswith(".")]


def has_only_safetensors(folder: pathlib.Path) -> bool:
    """Says whether transformers has to build the model, from its weights and its config.json."""
    has_weights = any(folder.glob("*.safetensors"))
    return has_weights and (folder / "config.json").is_file() and not _onnx_files(folder)


def model_file(folder: pathlib.Path) -> pathlib.Path:
    """Returns `model.onnx` or the only ONNX file, from the folder itself or its `onnx/`."""
    found = _onnx_files(folder)
    for usual in (folder / "model.onnx", folder / _SUBFOLDER / "model.onnx"):
        if usual in found:
            return usual
    if len(found) == 1:
        return found[0]
    if found:
        names = ", ".join(str(path.relative_to(folder)) for path in found[:10])
        raise ModelNotFoundError(f"{folder} is a folder with several models. Name one: {names}.")
    raise ModelNotFoundError(
        f"There is no model at {folder}: it is a folder with no .onnx file, and no safetensors "
        "beside a config.json. Name the model file, or put one of those there."
    )


def around(model: pathlib.Path) -> pathlib.Path:
    """Returns the folder in which a model file's tokenizer and settings would be."""
    parent = model.absolute().parent
    is_below = parent.name == _SUBFOLDER and not (parent / "config.json").exists()
    return parent.parent if is_below else parent


def find(
    name: str, given: str | os.PathLike[str] | None, folder: pathlib.Path | None
) -> pathlib.Path | None:
    """Returns the file that the user gave, by itself or by its folder, or else the model's."""
    if given is None:
        return folder / name if folder and (folder / name).is_file() else None
    if not isinstance(given, str | os.PathLike):
        raise FileError(f"Give the path of a {name}, and not a {type(given).__name__}.")
    path = pathlib.Path(given, name) if os.path.isdir(given) else pathlib.Path(given)
    if not path.is_file():
        raise FileError(f"There is no file at {path}.")
    return path


def text_of(path: pathlib.Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise FileError(f"{path} cannot be read ({error!s:.200}).") from None


def settings(path: pathlib.Path) -> dict[str, Any]:
    """Reads a JSON object. A file that does not exist has no settings."""
    if not path.is_file():
        return {}
    try:
        found = json.loads(text_of(path))
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path} is not JSON ({error!s:.200}).") from None
    if not isinstance(found, dict):
        raise FileError(f"{path} does not hold a JSON object.")
    return found


def labels(config: dict[str, Any]) -> list[str] | None:
    if not (by_number := config.get("id2label")):
        return None
    try:
        return [str(by_number[str(number)]) for number in range(len(by_number))]
    except (KeyError, TypeError):
        raise FileError("id2label in config.json must name each class, from 0 upwards.") from None
