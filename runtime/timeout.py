"""Holds the execute timeout: how long one op may run in native code before it is stopped."""

seconds = 900  # `op_debug.execute_timeout` sets it. Zero means no limit.
