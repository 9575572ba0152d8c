"""Says what a chip would refuse of a function or a model, and estimates its time there."""

from npujit.analysis.check.checker import check
from npujit.analysis.check.result import ChipCheck

__all__ = ["ChipCheck", "check"]
