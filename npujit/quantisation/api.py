"""Defines `quantize`. A function, a module or a model comes in with data, and a model goes out."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from npujit import tree
from npujit.analysis import keywords
from npujit.analysis.precision.api import DATA_OPTIONS
from npujit.analysis.precision.criteria import Criteria
from npujit.data.options import DataOptions
from npujit.inference import loading, pytorch
from npujit.inference.definition import merged
from npujit.inference.model import Model
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.precision.quantised import SCHEMES
from npujit.quantisation import functions, modules, samples
from npujit.quantisation.quantiser import Quantiser
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError, warn
from npujit.tracing import trace_context
from npujit.tracing.trace_context import precision_blocks


def quantize(
    fn_or_model: Any,
    /,
    *calibration_inputs: Any,
    scheme: str = "w8a8",
    skip: str | Iterable[str] = (),
    tolerance: float | None = None,
    metric: str | Callable[..., Any] = "l2",
    **kwargs: Any,
) -> Model:
    """Returns a model whose layers have narrow weights, and compute as the chip's kernels do.

    The schemes are "w8a8", "w8a8_dynamic", "w8a16", "w4a16", "fp8" and "hif8". The inputs are the
    arguments of one call, or a data set in any form that `infer` takes. The layers in `skip` stay
    in floats, and so do the few that break `tolerance`. The result lists them as `.skipped`.

    These keywords are its own, unless they name an input that still lacks a value:

        outputs=None         with `padding_from`, what `metric` judges, as in `precision_report`
        policy=None          the policy and the chip of the result, over the model's own
        dynamic_shapes=None  the axes of a function that take any size, by default axis 0
        batch_size=None      with `text`, `preprocess` and the other keywords of `infer`
    """
    scheme, skip = checked_scheme(scheme), _checked_names(skip)
    is_open = callable(fn_or_model) or pytorch.is_module(fn_or_model)
    subject = fn_or_model if is_open else _loaded(fn_or_model)
    take = functools.partial(keywords.take, subject, calibration_inputs, kwargs)
    criteria = _checked_criteria(tolerance, metric=metric, **take(("outputs", "padding_from")))
    options = DataOptions(**take(DATA_OPTIONS))
    own = take(("policy", "dynamic_shapes", "batch_size"))
    asked = Overlay.of(own.get("policy"))
    with trace_context.pushed(precision_blocks, asked):  # A module's route depends on it.
        model, args, kwargs = _as_model(
            subject, calibration_inputs, kwargs, options, own.get("dynamic_shapes")
        )
    overlay = merged(*precision_blocks.get(), model.definition.policy, asked)
    model = Model(model.definition.overlaid(overlay), model.device)

    # The blocks around this call are now the model's own, and must not round its calibration.
    with trace_context.replaced(precision_blocks, ()):
        data = None
        if args or kwargs:
            size, is_judged = own.get("batch_size"), criteria is not None
            data = samples.of_model(model, args, kwargs, options, size, is_read_again=is_judged)
        quantiser = Quantiser(data.model if data else model, data, scheme, skip)
        return quantiser.within(criteria) if criteria else quantiser.quantised()


def checked_scheme(scheme: object) -> str:
    spelled = scheme.strip().lower().replace("-", "_") if isinstance(scheme, str) else ""
    if spelled not in SCHEMES:
        raise ArgumentError(f"{scheme!r:.40} is not a scheme. Use one of: {', '.join(SCHEMES)}.")
    return spelled


def _checked_criteria(tolerance: float | None, **others: Any) -> Criteria | None:
    criteria = Criteria(0 if tolerance is None else tolerance, **others)
    if tolerance is None and criteria != Criteria(0):
        warn("Without a tolerance, quantize judges nothing by its metric. Pass tolerance= too.")
    return None if tolerance is None else criteria


def _checked_names(skip: Any) -> list[str]:
    names = [*skip] if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(f"skip takes the names of layers, not {skip!r:.60}.")
    return names


def _loaded(source: Any) -> Model:
    if not (isinstance(source, str | os.PathLike) or hasattr(source, "opset_import")):
        raise ArgumentTypeError(
            f"quantize takes a function, a module, a model or a file, not {type(source).__name__}."
        )
    return loading.load(source)


def _as_model(
    subject: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    options: DataOptions,
    dynamic_shapes: Any,
) -> tuple[Model, Sequence[Any], dict[str, Any]]:
    """Returns the model, and its data as that model takes it."""
    if isinstance(subject, Model):
        if dynamic_shapes is not None:
            raise ArgumentError("A model keeps the shapes that it has. Leave out dynamic_shapes.")
        return subject, args, kwargs
    is_module = pytorch.is_module(subject)
    parameters = keywords.input_names(subject)
    if len(args) == 1 and isinstance(args[0], Mapping) and args[0].keys() <= set(parameters):
        args, kwargs = [], {**args[0], **kwargs}
    if is_module and not samples.is_data_set(args, kwargs):
        model, arrays = modules.for_arguments(subject, args, kwargs, dynamic_shapes)
        return model, arrays, {}
    if not samples.is_data_set(args, kwargs):
        args = functions.by_position(subject, args, kwargs)
        if not args:
            raise ArgumentTypeError("A function needs inputs, which give its model their types.")
        return functions.for_arguments(subject, args, dynamic_shapes), tree.leaves(args), {}

    data = first = args[0]
    if isinstance(data, Iterator):  # Tracing needs its first sample, and so does calibration.
        head = [*itertools.islice(data, 1)]
        first, data = iter(head), itertools.chain(head, data)
    for_data_set = modules.for_data_set if is_module else functions.for_data_set
    return for_data_set(subject, first, options, dynamic_shapes), [data], {}
