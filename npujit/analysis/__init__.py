"""These tools run a function in order to say something about it: its speed, or its precision."""

from npujit.analysis.precision.api import find_policy, precision_report
from npujit.analysis.precision.report import PrecisionReport
from npujit.analysis.timing import Benchmark, benchmark

__all__ = ["Benchmark", "PrecisionReport", "benchmark", "find_policy", "precision_report"]
