"""Implements `jit`. A Python call comes in, and a compiled program runs on a device or a stream."""
