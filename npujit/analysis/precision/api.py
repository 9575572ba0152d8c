"""Defines `precision_report` and `find_policy`.

A function or a model comes in with sample inputs or a data set, and a report or a policy goes out.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from npujit.analysis import keywords, modules
from npujit.analysis.precision import calls
from npujit.analysis.precision.calls import Call
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.data_sets import DataSet
from npujit.analysis.precision.expectation import CannotJudgeError
from npujit.analysis.precision.report import PrecisionReport, Reports
from npujit.analysis.precision.study import Study
from npujit.data import opening
from npujit.data.options import DataOptions
from npujit.inference.model import Model
from npujit.inference.offline import feed
from npujit.inference.offline.feed import Feed
from npujit.inference.pytorch import is_module
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

_CRITERIA = ("metric", "padding_from", "outputs")
DATA_OPTIONS = (
    *("preprocess", "postprocess", "text", "tokenizer", "max_length", "preprocessor"),
    *("pooling", "normalize", "top_k"),
)
_NOT_GIVEN: Any = ...

_Policy = Policy | str | None


@overload
def precision_report(
    fn_or_model: Callable[..., Any], /, *args: Any, policy: _Policy = ..., **kwargs: Any
) -> PrecisionReport: ...


@overload
def precision_report(
    fn_or_model: Callable[..., Any], /, *args: Any, policy: list[Any], **kwargs: Any
) -> Reports: ...


def precision_report(
    fn_or_model: Callable[..., Any],
    /,
    *args: Any,
    policy: _Policy | Sequence[_Policy] = _NOT_GIVEN,
    tolerance: float = 1e-2,
    **kwargs: Any,
) -> PrecisionReport | Reports:
    """Runs `fn_or_model(*args, **kwargs)` under `policy`, and compares it with full precision.

    It passes if its error is at most `tolerance`. `policy` wins over the function's or model's own,
    and None leaves that as it is. A list of policies gives a list of reports, which prints as one
    table. These keywords are the report's, unless they name an input that still lacks a value:

        metric="l2"        or "max_abs", "cosine", "top1", "rank", or a function
        outputs=None       the names or positions of the outputs to judge
        padding_from=None  the input whose zeros mark padding, which is not judged
        reference=None     another model or function to compare with
        batch_size=None    streams the samples, in any form and with any keyword that `infer` takes
    """
    if policy is _NOT_GIVEN and kwargs.get("reference") is None:
        raise ArgumentTypeError('precision_report needs policy=, such as policy="force_fp16".')
    if isinstance(policy, list | tuple) and not policy:
        raise ArgumentError("The list of policies is empty.")
    study_for = _studies(fn_or_model, args, kwargs, tolerance)
    if isinstance(policy, str | Policy | None) or not isinstance(policy, Sequence):
        asked = None if policy is _NOT_GIVEN else policy
        study = study_for(asked)
        return study.report(study.policy(asked))
    reports = Reports()
    for study, group in itertools.groupby(policy, study_for):
        reports += study.reports([*map(study.policy, group)])
    return reports


def find_policy(
    fn_or_model: Callable[..., Any],
    /,
    *args: Any,
    policy: _Policy = "force_fp16",
    tolerance: float = 1e-2,
    **kwargs: Any,
) -> Policy:
    """Returns `policy` with the fewest more ops in `keep_dtype` that meet `tolerance`.

    It takes the keywords of `precision_report`. The answer holds for these inputs and for the chip
    that it names, and is checked on them all. If no set of ops will do, it raises an ArgumentError.
    """
    study = _studies(fn_or_model, args, kwargs, tolerance)(policy)
    try:
        fix = study.fix(study.policy(policy))
    except CannotJudgeError as cause:
        raise ArgumentError(f"No policy can be checked: {cause}.") from cause.__cause__
    if not fix.ok:
        raise ArgumentError(
            f"{fix} Choose another mode or chip, or a looser tolerance. The best policy that "
            "fails is precision_report(...).find_fix().policy."
        )
    return fix.policy


def _studies(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], tolerance: float
) -> Callable[[_Policy], Study]:
    """Returns what gives the study for a policy. Only a module has two: its toolchains differ."""
    take = functools.partial(keywords.take, function, args, kwargs)
    criteria = Criteria(tolerance, **take(_CRITERIA))
    options = DataOptions(**take(DATA_OPTIONS))
    reference = take(["reference"]).get("reference")
    batch_size = take(["batch_size"]).get("batch_size")
    shapes = None if batch_size is None else modules.ANY_BATCH
    of_module = None
    if is_module(function):
        if options != DataOptions():
            raise ArgumentTypeError(
                "A module is judged on tensors. For texts, images or tables, make a model of it "
                "first, with npujit.from_torch and dynamic_shapes."
            )
        of_module = modules.ModuleCall(function, args, kwargs, shapes)
    reference, *_ = modules.converted(reference, args, kwargs, Policy(), shapes)
    if of_module is None:
        study = _study(Call(function, args, kwargs), criteria, options, reference, batch_size)
        return lambda policy: study

    @functools.cache
    def of_model(model: Model) -> Study:
        study = _study(Call(model, of_module.arrays, {}), criteria, options, reference, batch_size)
        study.name = of_module.name
        return study

    return lambda policy: of_model(of_module.model(policy))


def _study(
    call: Call, criteria: Criteria, options: DataOptions, reference: Any, batch_size: int | None
) -> Study:
    function = call.function
    for each in [function] if reference is None else [function, reference]:
        if not callable(each):
            raise ArgumentTypeError(
                f"Expected a function or a model, not {type(each).__name__}. "
                "Open a model's file with npujit.load."
            )
    if batch_size is None and options == DataOptions() and not _is_a_data_set(call):
        return of_call(call, criteria, reference)

    inputs = _as_one_value(call)
    fed = _feed(function, inputs, options, batch_size)
    study = of_feed(fed, options, criteria, reference, not isinstance(inputs, Iterator), function)
    study.name = "model" if isinstance(function, Model) else calls.staged(function).__name__
    return study


def of_call(call: Call, criteria: Criteria, reference: Any) -> Study:
    function = call.function
    model = function.feeding(call.kwargs) if isinstance(function, Model) else function
    return Study(model, calls.case_of(call, criteria, reference))


def of_feed(
    fed: Feed,
    options: DataOptions,
    criteria: Criteria,
    reference: Any,
    can_be_read_again: bool = True,
    function: Any = None,
) -> Study:
    """`function` is the one that the feed's model stands for, if any."""

    def as_model(arrays: Sequence[NDArray]) -> Model:
        """The reference is followed by all that follows the model."""
        named = dict(zip((input.name for input in fed.model.inputs), arrays, strict=True))
        after = dataclasses.replace(
            options, text=None, tokenizer=None, max_length=None, preprocessor=None, preprocess=None
        )
        if isinstance(reference, Model) and after == DataOptions():
            return reference
        given = calls.in_order_of(reference, named)
        return _feed(reference, given, after, max(len(x) for x in given if x.ndim)).model

    is_plain = not isinstance(function, Model | None) and not options.postprocess
    data = DataSet(
        fed,
        criteria,
        None if reference is None else as_model,
        can_be_read_again=can_be_read_again,
        output_keys=functools.partial(_output_keys, function, fed) if is_plain else None,
    )
    return Study(fed.model, data)


def _output_keys(function: Any, fed: Feed, arrays: Sequence[NDArray]) -> Mapping[str, list[int]]:
    names = [input.name for input in fed.model.inputs]
    takes_dict = len(keywords.input_names(function)) == 1 < len(names)
    args = [dict(zip(names, arrays, strict=True))] if takes_dict else arrays
    return Call(function, args, {}).output_keys()


def _feed(function: Any, inputs: Any, options: DataOptions, batch_size: int | None) -> Feed:
    """A jitted function's own policy moves to its model, where the report's can win over it."""
    if not hasattr(function, "with_overlay"):
        return feed.from_python(function, inputs, options, batch_size)
    fed = feed.from_python(function.with_overlay(Overlay()), inputs, options, batch_size)
    fed.model = Model(fed.model.definition.overlaid(function.overlay), function.device)
    return fed


def _is_a_data_set(call: Call) -> bool:
    """Says whether the one argument is what `infer` takes, and what no call could."""
    if len(call.args) != 1 or call.kwargs:
        return False
    (value,) = call.args
    if isinstance(value, os.PathLike | Iterator):
        return True
    if not isinstance(call.function, Model):
        return False
    if isinstance(value, list) and value:
        is_record = isinstance(value[0], str | Mapping | os.PathLike)
        return is_record or len({getattr(sample, "shape", None) for sample in value}) > 1
    is_for_one_input = len(call.function.inputs) == 1 and hasattr(value, "__array__")
    is_numbers = is_for_one_input and np.asarray(value).dtype.kind != "O"
    return isinstance(value, str) or (opening.is_table(value) and not is_numbers)


def _as_one_value(call: Call) -> Any:
    function, args, kwargs = call
    if not kwargs:
        return args[0] if len(args) == 1 else [*args]
    if isinstance(function, Model):
        return function.by_name(args, dict(kwargs))
    return dict(zip(keywords.input_names(function, by_position=True), args, strict=False)) | dict(
        kwargs
    )
