"""Marks and ranges for the profiler."""
