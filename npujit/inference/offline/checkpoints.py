"""Keeps the results of each finished window on disk, so that a job on a stream can resume.

A window's file has a digest, a line of JSON and the bytes of its arrays. The digest covers the job,
the window's samples and the rest of the file. So a file that is stale, cut or damaged is a miss.
"""

from __future__ import annotations

import io
import json
import math
import pathlib
import pickle
from collections.abc import Iterable, Sequence

import numpy as np
import xxhash

from npujit.data.samples import BadSample
from npujit.inference.offline.windows import Results, Window
from npujit.runtime.base.dtypes import DType

_DIGEST_BYTES = 16


class Checkpoints:
    def __init__(self, folder: pathlib.Path, job: object, dtypes: Sequence[DType]) -> None:
        """`job` is all that decides results besides the samples. `dtypes` are the outputs'."""
        self._folder, self._dtypes = folder, dtypes
        self._job = xxhash.xxh3_128(_as_bytes(job))

    def read(self, window: Window) -> Results | None:
        try:
            content = memoryview(self._path(window).read_bytes())
        except OSError:
            return None
        if content[:_DIGEST_BYTES] != self._digest(window, [content[_DIGEST_BYTES:]]):
            return None
        file = io.BytesIO(content[_DIGEST_BYTES:])
        facts = json.loads(file.readline())
        results = Results(texts_cut=facts["texts_cut"])
        results.rejects = {position: BadSample(reason) for position, reason in facts["rejects"]}
        for position, shapes in facts["shapes"]:
            results.outputs[position] = [
                np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
                for shape, dtype in zip(shapes, self._dtypes, strict=True)
            ]
        return results

    def write(self, window: Window, results: Results) -> None:
        facts = {
            "texts_cut": results.texts_cut,
            "rejects": [(position, str(reason)) for position, reason in results.rejects.items()],
            "shapes": [(n, [x.shape for x in arrays]) for n, arrays in results.outputs.items()],
        }
        parts = [json.dumps(facts).encode() + b"\n"]
        parts += [array.tobytes() for arrays in results.outputs.values() for array in arrays]
        with self._path(window).open("wb") as file:
            file.writelines([self._digest(window, parts), *parts])

    def _path(self, window: Window) -> pathlib.Path:
        return self._folder / f"{window.number}.window"

    def _digest(self, window: Window, parts: Iterable[bytes | memoryview]) -> bytes:
        digest = self._job.copy()
        for part in (_as_bytes((window.start, window.contents)), *parts):
            digest.update(part)
        return digest.digest()


def _as_bytes(value: object) -> bytes:
    """These bytes are only hashed. In fast mode they do not depend on which objects are shared."""
    content = io.BytesIO()
    pickler = pickle.Pickler(content, protocol=5)
    pickler.fast = True
    pickler.dump(value)
    return content.getvalue()
