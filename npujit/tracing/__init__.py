"""Traces Python. A function on arrays comes in, and a graph goes out.

Outside a trace, the same ops are computed at once on `Array`s.
"""
