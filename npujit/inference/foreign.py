"""Naming the files that get mistaken for a model, so that an intact one is not called damaged.

A path comes in. What goes out is the rest of a sentence about it: what it is, and what to do.
"""

from __future__ import annotations

import pathlib
import re
from collections.abc import Sequence

HEAD_BYTES = 4096
ONNX_START = b"\x08"  # the tag of its first field, ir_version
ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")  # A saved model is a zip file.

_CONVERT = "which npujit does not read. Convert the model to ONNX."
_UNPACK = "Unpack it, and load the model file inside."
_EXPORT = "Load the weights into their model, and export that to ONNX."
_FOLDER = "Name its folder, which has the config.json, or export the model to ONNX."
_PYTORCH = "which npujit does not read. Export the model with torch.onnx.export."
_TEXT_START = rb"(?:\xef\xbb\xbf)?\s*"
_TEXT_ONNX = (
    "is ONNX in a text form, and npujit reads the binary one. Pass onnx.load(path) to npujit.load, "
    "or write a binary file with onnx.save."
)

# By a pattern for how the file starts. The first that matches counts.
_SIGNATURES = {
    _TEXT_START + rb"version https://git-lfs": (
        "is a Git LFS pointer, and not the model that it points to. Run `git lfs pull`."
    ),
    rb"IMOD": (  # MODEL_FILE_MAGIC_NUM in the vendor's graph engine, 0x444F4D49, little-endian
        "is an .om file from Huawei's ATC. It holds machine code for the chip, which npujit "
        "cannot run. Load the ONNX file that it was converted from."
    ),
    _TEXT_START + rb"(?i:<!doctype html|<html)": (
        "is a web page, and not the model that it shows. Download the raw file."
    ),
    _TEXT_START + rb"(?:#[^\n]*\n\s*)*(?:<\s*)?(?:ir_version|opset_import)\s*[:{]": _TEXT_ONNX,
    _TEXT_START + rb'\{\s*"(?:ir_version|irVersion)"': _TEXT_ONNX,
    _TEXT_START + rb"<\?xml.{0,200}<net ": f"is an OpenVINO model, {_CONVERT}",
    rb'.{4}\0{4}\{ *["}]': f"is a safetensors file, which has weights and no graph. {_FOLDER}",
    rb"GGUF": f"is a GGUF file, {_CONVERT}",
    rb".{4}TFL3": f"is a TensorFlow Lite model, {_CONVERT}",
    rb".{4}ORTM": "is in ONNX Runtime's own format. Load the ONNX file that it was made from.",
    rb".{4}ET\d\d": f"is an ExecuTorch program, {_PYTORCH}",
    rb"\x89HDF\r\n": f"is an HDF5 file, such as a Keras model, {_CONVERT}",
    rb"\x80[\x02-\x05]": f"is a Python pickle, such as a PyTorch checkpoint, {_CONVERT}",
    rb"\x93NUMPY": "is a NumPy array, and not a model. Pass it as an input.",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": f"is compressed. {_UNPACK}",
    rb".{257}ustar": f"is a tar archive. {_UNPACK}",
}
# These have no signature, and most are protobuf messages, as ONNX files are.
_SUFFIXES = {
    ".pb": f"has the name of a TensorFlow graph or of a tensor, {_CONVERT}",
    ".caffemodel": f"has the name of a Caffe model, {_CONVERT}",
    ".mlmodel": f"has the name of a Core ML model, {_CONVERT}",
    ".pdmodel": f"has the name of a PaddlePaddle model, {_CONVERT}",
    ".mindir": f"has the name of a MindSpore model, {_CONVERT}",
    **dict.fromkeys(
        [".data", ".onnx_data"],
        "has the name of a model's external data. Load the .onnx file beside it.",
    ),
}
# By a pattern for the name of a member.
_ZIP_MEMBERS = {
    r"(.*/)?(data\.pkl|archive_format|serialized_exported_program\.json)": (
        "is a PyTorch file, which can hold pickles that run code, so npujit does not open it. If "
        "you trust it, open it in Python (a .pt2 file with torch.export.load), and write "
        'npujit.from_torch(program).save("model.npum").'
    ),
    r"model\.weights\.h5": f"is a Keras model, {_CONVERT}",
    r"[^/]*\.npy": f"is a NumPy .npz archive, which has arrays and no graph. {_EXPORT}",
}


def by_signature(head: bytes) -> str | None:
    """For a file that starts with `head`. None if its kind has no signature that is known here."""
    return next((s for start, s in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def by_members(names: Sequence[str]) -> str:
    """For a zip file that is no saved model."""
    for pattern, sentence in _ZIP_MEMBERS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return sentence
    return f"is a zip file with no manifest.json, so not a saved model. {_UNPACK}"


def instead_of_onnx(path: pathlib.Path, head: bytes) -> str | None:
    """For a file that did not parse as ONNX. None if it starts as ONNX does, and so is damaged."""
    if sentence := by_signature(head) or _SUFFIXES.get(path.suffix.lower()):
        return sentence
    if head.startswith(ONNX_START):
        return None
    kind = "a text file" if re.fullmatch(rb"[^\0-\x08\x0e-\x1f]*", head) else "of an unknown kind"
    return f"is {kind}, and neither a binary ONNX file nor a saved model, which npujit reads."
