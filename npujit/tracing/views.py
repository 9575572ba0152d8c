"""Follows which traced values would share memory in NumPy, so that assignment has its meaning.

Each such value has a `View`, whose parent is the array that it is a view of. An assignment gives
each view on the way up a new node. A view whose parent has a new node is read from it again.

A plain `x += y` only binds `x` to a new array. It is noted as an `Update`, and a later read of an
element that NumPy would have overwritten is refused.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npujit.lowering.ir import ops
from npujit.lowering.ir.graph import Kind, Node
from npujit.runtime.base import sizes
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import NpujitError, Source, UnsupportedError
from npujit.tracing.in_place import lost
from npujit.tracing.numpy_table import FUNCTIONS

if TYPE_CHECKING:
    from npujit.tracing.trace import Trace


@dataclasses.dataclass(eq=False)
class History:
    """What a function has done in place so far. Nested traces share one."""

    assigns: bool = False
    has_updates: bool = False
    # A plain `x += y` was read otherwise than in NumPy. That is refused once items are assigned.
    difference: NpujitError | None = None
    # An assignment's meaning rests on these inputs having C's order in memory.
    in_c_order: set[Node] = dataclasses.field(default_factory=set)
    # A transform's result depends on these new values of its arguments.
    read: set[Node] = dataclasses.field(default_factory=set)

    def note_assignment(self) -> None:
        self.assigns = True
        if self.difference:
            raise self.difference

    def note_difference(self, error: NpujitError) -> None:
        if self.assigns:
            raise error
        self.difference = self.difference or error


class Step(NamedTuple):
    """How a view follows from its parent."""

    key: object  # It is equal for steps that take the same elements.
    read: Callable[[Any], Any]  # from the parent's values to the view's
    write: Callable[[Any, Any], Any] | None  # from the parent's and the view's to the parent's
    # The same step on NumPy's memory, or None if only the running program knows which it takes.
    on_memory: Callable[[NDArray], NDArray] | None = None
    may_copy: bool = False  # NumPy makes a copy instead, for some layouts of the parent.


SAME = Step("same", lambda x: x, lambda _, new: new, lambda memory: memory)


class Update(NamedTuple):
    """NumPy would have changed the elements of `target`, and npujit has not."""

    target: View
    result: View | None  # It holds the new values of an `x += y`.
    cause: str
    way_out: str
    source: Source | None
    is_tolerated: bool = False  # It is an error only in a function that assigns items.
    concerns_caller: bool = True

    def error(self) -> UnsupportedError:
        return lost(self.cause, self.way_out, self.source)


class _Sharing(enum.Enum):
    VIEW = enum.auto()
    COPY = enum.auto()
    UNKNOWN = enum.auto()


class View:
    """An array as NumPy would hold it. One with no parent is a root, and owns its memory."""

    def __init__(
        self, owner: Trace, node: Node, parent: View | None = None, step: Step | None = None
    ) -> None:
        """Without a `step`, the op of `node` takes the view."""
        self.owner, self.node, self.parent, self._step = owner, node, parent, step
        self.first, self._is_op = node, step is None
        self.like: Node | None = node  # A root is laid out as this value is, or in C's order.
        self.assigned_at: Source | None = None
        self.values: list[Node] = []  # what it has been after each assignment
        self.refusal = ""  # why a root cannot be assigned to
        self.updates: list[Update] = []  # Only a root has any.
        self._read_from = parent and parent.node
        self._sharing: _Sharing | None = None

    @property
    def step(self) -> Step:
        self._step = self._step or FUNCTIONS["assignment.step"](self.first)
        return self._step

    def has_key(self, key: str) -> bool:
        return self._step is not None and self._step.key == key

    def _chain(self) -> list[View]:
        """Returns the views from the root to this one."""
        chain = [self]
        while parent := chain[-1].parent:
            chain.append(parent)
        return chain[::-1]

    def settled(self) -> list[View]:
        """Returns the chain, once each step at which NumPy copies has become a root.

        This waits until something changes, since most functions change nothing.
        """
        for view in self._chain()[1:]:
            if view._sharing is None:
                view._sharing = view._find_sharing()
            if view._sharing is _Sharing.COPY:
                view.parent = view.like = None
        return self._chain()

    def _find_sharing(self) -> _Sharing:
        if not self.step.may_copy:
            return _Sharing.VIEW
        root, *views = self._chain()
        if not root.first.shape:  # NumPy's scalars give copies, and its 0-d arrays give views.
            return _Sharing.UNKNOWN
        if not all(view.step.on_memory for view in views):
            return _Sharing.UNKNOWN
        # A root in C's order stays so through reshapes, which fixes no symbolic size to tell.
        is_view = all(view._keeps_order() for view in views)
        if not is_view:
            memory = _stand_in(root)
            is_view = np.may_share_memory(memory, _on_memory(memory, views))
        if _long_axes(root.first) > 1 and not root._has_c_order():
            return _Sharing.UNKNOWN
        return _Sharing.VIEW if is_view else _Sharing.COPY

    def _keeps_order(self) -> bool:
        return self.first.op is ops.reshape if self._is_op else self.step.read is SAME.read

    def _has_c_order(self) -> bool:
        """NumPy lays most results out as their operands are, so a transpose has a long reach."""
        pending, seen = [self.like] if self.like else [], set()
        while pending:
            node = pending.pop()
            is_product = node.op.kind is Kind.CONTRACTION and len(node.shape) == 2
            if node in seen or _long_axes(node) < 2 or is_product:
                continue
            if node.op is ops.transpose:
                return False
            if node.op is ops.parameter:
                self.owner.history.in_c_order.add(node)
                outer = self.owner.outer_view(node)
                if outer and (outer.parent or not outer._has_c_order()):
                    return False
            seen.add(node)
            pending += node.args
        return True

    def current(self) -> Node:
        """Returns the node that has its values after all assignments so far."""
        if self.parent is None or not self.owner.history.assigns:
            return self.node
        if all(view.parent.node is view._read_from for view in self._chain() if view.parent):
            return self.node
        for view in self.settled():
            if view.parent and view.parent.node is not view._read_from:
                if view._sharing is _Sharing.UNKNOWN:
                    raise _unknown_sharing(view, None).error()
                view._read_from = view.parent.node
                view.node = view.owner.apply(view.step.read, view.parent)
        return self.node

    def assign(self, node: Node, source: Source | None) -> None:
        """Gives this view new values, and so all that share its memory."""
        for view in self.settled()[::-1]:
            view.node, view.assigned_at = node, source
            view.values.append(node)
            parent = view.parent
            if parent is None:
                break
            if view._sharing is _Sharing.UNKNOWN:
                parent.note(_unknown_sharing(view, source))
                view.parent = view.like = None
                break
            assert view.step.write is not None
            node = view._read_from = view.owner.apply(view.step.write, parent, view)

    def why_read_only(self, active: Trace | None) -> str:
        chain = self.settled()
        if chain[0].owner is not active:
            return (
                "it belongs to the function around this one, which a transform or a lax body "
                "cannot change. Assign to a .copy() and return that, or make it the loop's carry"
            )
        if any(view.step.write is None for view in chain[1:]):
            return "it is a read-only view, as in NumPy. Assign to a .copy(), or to its base"
        return chain[0].refusal

    def note(self, update: Update) -> None:
        self.owner.history.has_updates = True
        self.settled()[0].updates.append(update)

    def is_plain(self) -> bool:
        """Says whether it is a root, or comes from one in its own trace by ops alone."""
        root, *views = self.settled()
        is_by_ops = all(view._is_op or view.step.key == SAME.key for view in views)
        return is_by_ops and root.owner is self.owner and bool(self.first.shape)

    def first_update(self) -> Update | None:
        """Returns the first update that would have overwritten one of its elements."""
        if not self.owner.history.has_updates or not self._chain()[0].updates:
            return None
        found = [each for each in self.settled()[0].updates if self._overlaps(each.target)]
        return min(found, key=lambda update: update.is_tolerated, default=None)

    def check_read(self) -> None:
        if not (update := self.first_update()):
            return
        if not update.is_tolerated and self.is_plain():
            raise update.error()
        self.owner.history.note_difference(update.error())

    def rebound(self) -> list[View] | None:
        """Returns a root and each `x += y` of it, or None if an update went through a view."""
        roots = [self]
        while update := roots[-1].first_update():
            if update.result is None or not update.target.is_same(roots[-1]):
                return None
            roots.append(update.result)
        return roots

    def become(self, other: View) -> None:
        """Makes a root one more name of `other`, whose values it has."""
        self.parent, self._step, self._sharing = other, SAME, _Sharing.VIEW
        self._read_from, self.updates, self._is_op = None, [], False

    def is_same(self, other: View) -> bool:
        def way(view: View) -> list[object]:
            root, *views = view.settled()
            return [root, *(each.step.key for each in views if each.step.key != SAME.key)]

        return way(self) == way(other)

    def shares_memory(self, other: View) -> bool:
        return self.settled()[0] is other.settled()[0] and self._overlaps(other)

    def _overlaps(self, other: View) -> bool:
        """NumPy decides whether two views overlap, on a stand-in whose pages are not touched."""
        root, *ours = self.settled()
        if self is other or root in (self, other):
            return 0 not in (*self.first.shape, *other.first.shape)  # This fixes no symbolic size.
        memory = _stand_in(root)
        return np.shares_memory(_on_memory(memory, ours), _on_memory(memory, other.settled()[1:]))


def _long_axes(node: Node) -> int:
    return sum(not sizes.same(extent, 1) for extent in node.shape)


def _stand_in(root: View) -> NDArray:
    return np.empty(root.first.shape, np.uint8)


def _on_memory(memory: NDArray, views: list[View]) -> NDArray:
    """Where the running program picks the elements, any of its parent's may be the view's."""
    for view in views:
        if view.step.on_memory is None:
            break
        memory = view.step.on_memory(memory)
    return memory


def _unknown_sharing(view: View, source: Source | None) -> Update:
    assert view.parent is not None
    return Update(
        view.parent,
        None,
        "an array and its reshaped form are both in use, and one is assigned to. Whether NumPy "
        "shares their memory depends on a layout that a traced value does not have",
        "Reshape a .copy(), which always has C's order.",
        source or view.first.origin.source,
    )
