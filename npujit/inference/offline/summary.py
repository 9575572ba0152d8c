"""Sums up a job. Its finished batches come in, and its speed and each device's share go out."""

from __future__ import annotations

import array
import collections
import json
import textwrap
import time
from collections.abc import Iterable
from typing import Any

import numpy as np

from npujit.inference.offline.runner import DeviceAddress, Finished
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base import tables
from npujit.runtime.base.chips import Chip
from npujit.saved import values

_LONGEST_POLICY = 200
_NAMED_APART = ("precision_mode", "soc_version", "toolchain")


class Tally:
    def __init__(self, addresses: Iterable[DeviceAddress]) -> None:
        self.resumed = self.rejected = self.texts_cut = self.batch_size = 0
        self._started = self._ended = time.perf_counter()
        self._samples = collections.Counter(dict.fromkeys(addresses, 0))
        self._steady, self._compiling = array.array("d"), array.array("d")

    def add(self, samples: int, finished: Finished) -> None:
        self._ended = time.perf_counter()
        self._samples[finished.device] += samples
        (self._compiling if finished.was_compiled else self._steady).append(finished.milliseconds)

    def summary(self) -> dict[str, Any]:
        computed, seconds = self._samples.total(), self._ended - self._started
        return {
            "samples": computed + self.resumed,
            "resumed": self.resumed,
            "rejected": self.rejected,
            "texts_cut": self.texts_cut,
            "batches": len(self._steady) + len(self._compiling),
            "seconds": seconds,
            "samples_per_second": computed / seconds if computed else 0.0,
            "compute_ms": _statistics(np.asarray(self._steady or self._compiling)),
            "compute_includes_compiling": bool(self._compiling and not self._steady),
            "devices": [
                {
                    "worker": device.worker,
                    "kind": device.kind,
                    "index": device.device_index,
                    "id": device.device_id,
                    "samples": samples,
                    "share": samples / (computed or 1),
                }
                for device, samples in sorted(self._samples.items())
            ],
        }


def _statistics(times: Any) -> dict[str, float] | None:
    if not len(times):
        return None
    least, median, p99, most = np.percentile(times, [0, 50, 99, 100]).tolist()
    return {"min": least, "median": median, "mean": float(times.mean()), "p99": p99, "max": most}


def acting_policy(policy: Overlay, chip: Chip) -> dict[str, Any]:
    """Returns the policy as JSON. Off an Ascend chip only the flags of its short format act."""
    fields: dict[str, Any] = values.POLICY.encode(policy)
    if chip.kind == "ascend":
        return fields
    return {name: fields[name] for name in fields if name.endswith(f"_{chip.short_float32}")}


def _policy_text(policy: dict[str, Any]) -> str:
    """Names the mode, and every other field that differs from its default."""
    changed = [
        f"{name}={json.dumps(value)}"
        for name, value in policy.items()
        if name not in _NAMED_APART and value not in (getattr(Policy, name), [])
    ]
    mode = policy.get("precision_mode", "no precision mode applies")
    return textwrap.shorten(", ".join([mode, *changed]), _LONGEST_POLICY)


def as_text(summary: dict[str, Any]) -> str:
    count = summary["samples"] - summary["resumed"]
    lines = [
        f"{count:,} sample{'s' * (count != 1)} in {summary['seconds']:,.2f} s: "
        f"{summary['samples_per_second']:,.1f} samples/s, with reading, compiling and writing"
    ]
    if summary["resumed"]:
        lines.append(f"{summary['resumed']:,} more were finished by an earlier run")
    lines.append(f"Chip: {summary['chip']}. Policy: {_policy_text(summary['policy'])}")
    lines.append(f"Toolchain: {summary['toolchain']}")
    lines.append(f"Batch size: {summary['batch_size']:,}")
    lines.append(
        f"Samples with inf or NaN in an output: {summary['nonfinite_samples']:,} of "
        f"{summary['samples']:,}"
    )
    if summary["max_length"]:
        lines.append(f"Texts cut to {summary['max_length']:,} tokens: {summary['texts_cut']:,}")
    if summary["empty_rows"]:
        lines.append(f"Empty rows skipped: {summary['empty_rows']:,}")
    if summary["rejected"]:
        lines.append(
            f"Bad samples skipped: {summary['rejected']:,}, listed in {summary['rejects']}"
        )
    if summary["files_left_out"]:
        lines.append(
            f"Files left out, since they are not samples: {summary['files_left_out']:,}, "
            f"such as {summary['first_left_out']!r}"
        )
    if times := summary["compute_ms"]:
        note = "with compiling" if summary["compute_includes_compiling"] else "emulated"
        listed = ", ".join(f"{name} {value:,.3f}" for name, value in times.items())
        lines.append(f"Compute time of a batch (ms, {note}): {listed}")
    shares = summary["devices"]
    columns = ["kind", "index", "id", "samples"]
    if any(each["worker"] for each in shares):
        columns.insert(0, "worker")
    rows = [(*map(each.get, columns), f"{each['share']:6.1%}") for each in shares]
    return "\n".join([*lines, "", tables.render((*columns, "share"), rows)])
