"""The limits on a model's size, which keep a file from hanging an importer or exhausting memory.

An amount goes into a limit's `check`, which raises a `ModelError` if it is too large.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from npujit.runtime.base.errors import ModelError


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise ModelError(
                f"The model is past npujit's limit of {self.most:,} {self.what}. Split it, or "
                "export it again with smaller sizes."
            )


_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

NODES = Limit(100_000, "nodes, counted with functions expanded and loops unrolled")
NESTING = Limit(24, "levels of subgraphs and function calls")
UNROLLED_STEPS = Limit(2048, "steps of a loop that has to be unrolled")
PIECES = Limit(8192, "pieces that one node cuts its input into")
STATIC_ELEMENTS = Limit(2**22, "elements in a constant that is computed at import")
STATIC_WORK = Limit(2**36, "elements in a value that a shape is computed from")
READ_SIZES = Limit(8192, "elements in a shape that is only known at run time")
UNPACKED_BYTES = Limit(_MEMORY * 3 // 4, "bytes of weights, which is 3/4 of this machine's memory")

# Past this many bytes of folded constants, nodes are compiled instead. Nothing is refused.
FOLDED_BYTES = 2**28
