"""Checks the entries of a model's policy against its ops, before anything is compiled.

A definition comes in. It goes out with entries that a compiled program no longer has to match,
since the ops that they name may fold, or may run only for other shapes. An entry for a fused
op does have to, since only compiling shows whether ATC makes that op.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

from npujit.inference.definition import Definition
from npujit.lowering.ir.graph import Origin
from npujit.lowering.precision import vendor_files
from npujit.lowering.precision.policy import Policy


def checked(definition: Definition) -> Definition:
    policy = definition.policy.applied_to(Policy())
    unchecked: Collection[str] = ()
    if any(getattr(policy, field) for field in vendor_files.FIELDS):
        from npujit.lowering.precision import idle_entries  # It imports the precision pass.

        unchecked = idle_entries.check_names(policy, _ops_of(definition))
    return dataclasses.replace(definition, policy=definition.policy.with_names_checked(unchecked))


def _ops_of(definition: Definition) -> Iterator[Origin]:
    """Lists them only if they are iterated over, which entries that are checked already skip."""
    yield from definition.remembered("ops", lambda: [*definition.source.ops()])
