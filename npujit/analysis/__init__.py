"""Tools that run a function in order to say something about it."""

from npujit.analysis.timing import Benchmark, benchmark

__all__ = ["Benchmark", "benchmark"]
