"""The disk cache: machine code, whole programs and weights that outlive the process.

Nothing here is needed for a right result. A missing or damaged entry is a miss, and a disk that
cannot be written is no error.
"""
