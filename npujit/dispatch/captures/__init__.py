"""Keeps a compiled program true to what its function captured: all it reads but its arguments.

`reads` finds the names that code mentions, and `walk` follows them to a list of `places`, with the
help of `authors` and `attributes`. `watch` writes the check that each call runs on those places,
and `snapshots` does its part for arrays. `draws` refuses random numbers that a trace would freeze.
"""
