"""npujit's errors. Each derives from `NpujitError` and from the fitting built-in."""

from npujit.runtime.errors import *  # noqa: F403
