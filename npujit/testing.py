"""Holds assertions for a user's own tests. A model comes in, and a verdict that fails is raised."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npujit.analysis.precision.api import precision_report
from npujit.analysis.precision.report import PrecisionReport, Reports
from npujit.lowering.precision.policy import Policy

__all__ = ["assert_survives"]


def assert_survives(
    fn_or_model: Callable[..., Any],
    /,
    *args: Any,
    policy: Policy | str | Sequence[Policy | str] | None = "force_fp16",
    **kwargs: Any,
) -> PrecisionReport | Reports:
    """Raises an AssertionError with the verdict, unless `npujit.precision_report` passes.

    It takes that function's arguments, and returns its result. What cannot be judged fails too.
    """
    __tracebackhide__ = True  # pytest then shows the user's line, and not this one.
    asked: Any = policy
    result: PrecisionReport | Reports = precision_report(fn_or_model, *args, policy=asked, **kwargs)
    reports = result if isinstance(result, Reports) else [result]
    if verdicts := [report.verdict for report in reports if not report.ok]:
        raise AssertionError("\n".join(verdicts))
    return result
