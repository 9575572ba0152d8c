"""Keeps mstx marks, ranges and domains by the vendor's rules.

Messages go in, and `Range` records go to the open profile.

Misuse warns and records nothing, as on the chip. An error would stop a program that runs there, and
only while it is being profiled.
"""

from __future__ import annotations

import itertools
import threading
from dataclasses import dataclass
from typing import NamedTuple

from npujit.runtime import stream as streams
from npujit.runtime.base import clock
from npujit.runtime.base.errors import warn
from npujit.runtime.profiler import recording
from npujit.runtime.profiler.recording import Annotation, Lane, Range, Recording
from npujit.runtime.stream import Stream

_MSPROF_TOOL_ID = 0x1000
_LONGEST_DOMAIN_NAME_BYTES = 1023
_FORMULA_STARTS = "=+-@"


@dataclass(frozen=True, eq=False)
class Domain:
    """A domain is a group of marks and ranges that a profile can keep or leave out."""

    name: str


class _OpenRange(NamedTuple):
    range: Range
    domain: Domain
    stream: Stream | None
    recording: Recording


_DEFAULT = Domain("default")
_domains = {_DEFAULT.name: _DEFAULT}
_ids = itertools.count(1)
_open_ranges: dict[int, _OpenRange] = {}
_last_abandoned_id = 0  # ranges up to it belong to profiles that are over


def mark(
    message: str, stream: Stream | int | None = None, domain: Domain | str = "default"
) -> None:
    """Records an instant. With a stream, also the instant when the stream gets here."""
    if recording.current is not None and (started := _start(message, stream, domain)):
        started.recording.amend(started.range, is_mark=True, end=started.range.start)


def range_start(message: str, stream: Stream | int | None, domain: Domain | str) -> int:
    """Starts a range in the open profile. The id is 0 if the profile does not take it."""
    if not (started := _start(message, stream, domain)):
        return 0
    _open_ranges[started.range.id] = started
    return started.range.id


def range_end(range_id: int, domain: Domain | str) -> None:
    is_id = isinstance(range_id, int)
    started = _open_ranges.get(range_id) if is_id else None
    if started is None:
        if not (is_id and 0 <= range_id <= _last_abandoned_id):
            warn(f"mstx: {range_id!r:.60} is not the id of an open range. Has it ended already?")
    elif (found := _find_domain(domain)) and found is not started.domain:
        warn(
            f"mstx: the range {started.range.message!r:.60} stays open. It began in the domain "
            f"{started.domain.name!r}, so pass that to range_end."
        )
    elif found and _open_ranges.pop(range_id, None):
        started.recording.amend(started.range, end=clock.now())
        _queue_marker(started)


def domain_create(name: str) -> Domain | None:
    """Returns the domain of that name, or None if the name is refused."""
    if not _is_valid_text(name, "domain name"):
        return None
    if name == _DEFAULT.name:
        warn('mstx: the domain "default" always exists, and cannot be created.')
        return None
    if len(name.encode(errors="replace")) > _LONGEST_DOMAIN_NAME_BYTES:
        warn(f"mstx: a domain name has at most {_LONGEST_DOMAIN_NAME_BYTES} bytes: {name!r:.60}.")
        return None
    return _domains.setdefault(name, Domain(name))


def domain_destroy(domain: Domain | str) -> None:
    """Makes the domain's handle stop working. Its name may be used again."""
    found = _domains.get(domain) if isinstance(domain, str) else domain
    if found is _DEFAULT or not _is_alive(found):
        warn(f"mstx: {domain!r:.60} is not a domain that can be destroyed.")
    elif found:
        _domains.pop(found.name, None)


def get_tool_id() -> int:
    """A tool always counts as attached."""
    return _MSPROF_TOOL_ID


def annotation(message: str, domain: Domain | str) -> Annotation | None:
    """Returns a range for traced ops to carry, or None if the message or domain is refused."""
    found = _find_domain(domain)
    if not found or not _is_valid_text(message, "message"):
        return None
    return Annotation(next(_ids), message, found.name)


def abandon_open_ranges(finished: Recording) -> None:
    """Forgets the ranges that are still open when their profile ends."""
    global _last_abandoned_id
    _last_abandoned_id = next(_ids)
    for range_id, each in [*_open_ranges.items()]:
        if each.recording is finished:
            _open_ranges.pop(range_id, None)


def _start(message: str, stream: Stream | int | None, domain: Domain | str) -> _OpenRange | None:
    target = recording.current
    found = _find_domain(domain)
    if not (target and found and target.wants(found.name) and _is_valid_text(message, "message")):
        return None
    queue = streams.with_id(stream) if isinstance(stream, int) else stream
    if not isinstance(queue, Stream):
        if stream is not None and not (isinstance(stream, int) and stream == 0):
            warn(f"mstx: {message!r:.60} is ignored, because {stream!r:.60} is not a stream.")
            return None
        queue = None
    lane = Lane(queue.device, queue.id) if queue else None
    new = Range(next(_ids), message, found.name, threading.get_native_id(), clock.now(), lane=lane)
    if not target.add_range(new):
        return None
    started = _OpenRange(new, found, queue, target)
    _queue_marker(started)
    return started


def _queue_marker(started: _OpenRange) -> None:
    def note_time() -> None:
        times = [*started.range.device_times, clock.now()]
        started.recording.amend(started.range, device_times=times)

    if started.stream is None:
        return
    # An idle stream is here already. Its thread might wake only after a blocking call's kernels.
    if started.stream.query():
        note_time()
    else:
        started.stream.submit(note_time)


def _is_valid_text(text: object, role: str) -> bool:
    if isinstance(text, str) and text and text[0] not in _FORMULA_STARTS:
        return True
    warn(
        f"mstx: the {role} {text!r:.60} is ignored. It must be a string that is not empty and "
        f"begins with none of {' '.join(_FORMULA_STARTS)}."
    )
    return False


def _is_alive(domain: object) -> bool:
    return isinstance(domain, Domain) and _domains.get(domain.name) is domain


def _find_domain(domain: Domain | str) -> Domain | None:
    if isinstance(domain, str):
        return _domains.get(domain) or domain_create(domain)
    if _is_alive(domain):
        return domain
    warn(f"mstx: {domain!r:.60} is not a domain, or has been destroyed.")
    return None
