"""`jit`: from a Python call to a compiled program, and on to a stream."""
