"""Pools, normalises or picks the top labels after a model, in the same program.

A definition and the options go in. A definition comes out in which one output is replaced.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npujit.data import text
from npujit.data.options import DataOptions
from npujit.inference.definition import Definition, describe
from npujit.inference.offline import composing
from npujit.inference.offline.composing import Named
from npujit.lowering.ir.value_info import ValueInfo
from npujit.lowering.precision.policy import Overlay
from npujit.runtime.base import dtypes
from npujit.runtime.base.errors import ShapeError
from npujit.tracing import trace_context

LABEL = "label"
_SMALLEST_NORM = 1e-12  # As in torch.nn.functional.normalize.
_EXACT = Overlay.of("must_keep_origin_dtype")
_USUAL_NAMES = ("last_hidden_state", "token_embeddings", "sentence_embedding", "logits")


@contextlib.contextmanager
def _outside_the_policy(name: str) -> Iterator[None]:
    """A deployed model leaves this step to the host, so the chip's precision does not apply."""
    with trace_context.pushed(trace_context.precision_blocks, _EXACT), trace_context.scope(name):
        yield


@dataclasses.dataclass(frozen=True)
class _Embedding:
    position: int
    pooling: str | None
    normalises: bool

    def __call__(self, outputs: Named, inputs: Named) -> list[Any]:
        from npujit import numpy as xp

        with _outside_the_policy("embedding"):
            x = outputs[self.position].astype(dtypes.FLOAT32)
            if x.ndim != (3 if self.pooling else 2):
                raise ShapeError(f"No embedding can be made of an output of shape {x.shape}.")
            if self.pooling == "cls":
                x = x[:, 0]
            elif self.pooling and text.MASK in [*inputs.keys()]:
                is_token = inputs[text.MASK][:, :, None] != 0
                count = xp.maximum(is_token.astype(dtypes.FLOAT32).sum(axis=1), 1)
                x = xp.where(is_token, x, 0).sum(axis=1) / count
            elif self.pooling:
                x = x.mean(axis=1)
            if self.normalises:
                norm = xp.sqrt((x * x).sum(axis=-1, keepdims=True))
                x = x / xp.maximum(norm, _SMALLEST_NORM)
        return _replaced(outputs, self.position, x)


@dataclasses.dataclass(frozen=True)
class _TopK:
    position: int
    count: int
    problem_type: str | None
    label_count: int | None

    def __call__(self, outputs: Named, inputs: Named) -> list[Any]:
        """The scores are those of transformers' classification pipelines."""
        from npujit import lax, nn
        from npujit import numpy as xp

        with _outside_the_policy("top_k"):
            logits = outputs[self.position].astype(dtypes.FLOAT32)
            classes = logits.shape[-1]
            if self.label_count not in (None, classes):
                raise ShapeError(
                    f"The model scores {classes} classes, and config.json has {self.label_count} "
                    "labels. Is the model a classifier, and is that file its own?"
                )
            if self.problem_type == "regression":
                scores = logits
            elif self.problem_type == "multi_label_classification" or classes == 1:
                scores = nn.sigmoid(logits)
            else:
                scores = nn.softmax(logits)
            _, best = lax.top_k(logits, min(self.count, classes))  # Scores that round alike tie.
            return _replaced(outputs, self.position, best, xp.take_along_axis(scores, best, -1))


def _replaced(values: Sequence[Any], position: int, *new: Any) -> list[Any]:
    return [*values[:position], *new, *values[position + 1 :]]


def with_head(
    definition: Definition,
    options: DataOptions,
    config: Mapping[str, Any],
    labels: Sequence[str] | None,
) -> Definition:
    """`config` is the model's `config.json`."""
    head: composing.After
    if options.top_k:
        position = _position(definition, (2, 3), "top_k needs logits of shape [batch, classes].")
        label_count = len(labels) if labels else None
        head = _TopK(position, int(options.top_k), config.get("problem_type"), label_count)
        shape = definition.outputs[position].shape
        if shape:
            shape = (*shape[:-1], min(head.count, shape[-1]) if type(shape[-1]) is int else None)
        new = [ValueInfo(LABEL, shape, dtypes.INT32), ValueInfo("score", shape, dtypes.FLOAT32)]
    elif options.pooling or options.normalize:
        if options.pooling:
            position = _position(definition, (3,), "Pooling needs [batch, tokens, features].")
        else:
            position = _position(
                definition, (2,), "Normalising needs [batch, features], or pooling."
            )
        head = _Embedding(position, options.pooling, bool(options.normalize))
        shape = definition.outputs[position].shape
        new = [ValueInfo("embedding", shape and (shape[0], shape[-1]), dtypes.FLOAT32)]
    else:
        return definition
    return composing.followed_by(definition, head, _replaced(definition.outputs, position, *new))


def _position(definition: Definition, ranks: Sequence[int], need: str) -> int:
    """Chooses the output of a usual name among those that fit, or else the first of them."""
    outputs = definition.outputs
    fitting = [
        position
        for position, output in enumerate(outputs)
        if dtypes.info(output.dtype).kind == "f"
        and (output.shape is None or len(output.shape) in ranks)
    ]
    if not fitting:
        raise ShapeError(f"{need} The model gives ({describe(outputs)}).")
    return min(fitting, key=lambda position: outputs[position].name not in _USUAL_NAMES)
