"""Executable in, results out: devices, streams, memory and native code. Never sees a graph."""
