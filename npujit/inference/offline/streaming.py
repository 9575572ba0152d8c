"""Runs a job on a stream of samples. It reads each window, has it run, and hands on its rows."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from npujit import mstx
from npujit.data.samples import BadSample, Sample
from npujit.data.writers import Row
from npujit.inference.offline import heads, job
from npujit.inference.offline.feed import Feed
from npujit.inference.offline.runner import Choice, Runner
from npujit.inference.offline.summary import Tally
from npujit.inference.offline.windows import Results, Window, WindowRunner
from npujit.runtime import memory
from npujit.runtime.base.dtypes import NDArray
from npujit.runtime.base.errors import NpujitError, warn


class Sink(Protocol):
    def kept(self, window: Window) -> Results | None:
        """Returns the window's results, if an earlier run left them."""

    def keep(self, window: Window, results: Results) -> None: ...

    def write(self, rows: Sequence[Row]) -> None: ...

    def reject(self, position: int, sample: Sample, reason: BadSample) -> None: ...


def open_runner(
    feed: Feed, devices: Choice, scheduler: Any, entropy: int = 0
) -> contextlib.closing[Runner[Window, Results]]:
    around = functools.partial(WindowRunner, feed.recipe, entropy)
    return job.open_runner(feed.model, devices, scheduler, around)


def run(
    feed: Feed,
    runner: Runner[Window, Results],
    sink: Sink,
    advance: Callable[[int], object] = lambda samples: None,
) -> Tally:
    tally = Tally(runner.addresses)
    in_flight: collections.deque[Callable[[], None]] = collections.deque()
    warn_once = functools.cache(warn)
    labelled = labelling(feed)

    def finish(window: Window, samples: Sequence[Sample], wait: Callable[[], Results]) -> None:
        results = wait()
        rejects = sorted(results.rejects.items())
        if rejects and not feed.recipe.skips_bad:
            position, reason = rejects[0]
            raise reason.error(samples[position].name)
        if results.warning:
            warn_once(results.warning)
        tally.batch_size = max(tally.batch_size, results.batch_size)
        with mstx.annotate(f"write from sample {window.start}"):
            if results.batches:
                sink.keep(window, results)
            outputs = sorted(results.outputs.items())
            sink.write([Row(samples[n].id, labelled(arrays)) for n, arrays in outputs])
            for position, reason in rejects:
                sink.reject(window.start + position, samples[position], reason)
        for count, finished in results.batches:
            tally.add(count, finished)
        tally.resumed += 0 if results.batches else len(results.outputs)
        tally.rejected += len(rejects)
        tally.texts_cut += results.texts_cut
        advance(len(samples))
        # Batches differ in size, so the holes that they leave in each thread's heap would add up.
        memory.release_free_heap()

    def finish_all_but(count: int) -> None:
        while len(in_flight) > count:
            in_flight.popleft()()

    windows = feed.windows()
    start = 0
    for number in itertools.count():
        finish_all_but(runner.capacity - 1)
        try:
            with mstx.annotate(f"read from sample {start}"):
                samples = next(windows, None)
            if samples is None:
                break
            window = Window(number, start, [sample.content for sample in samples])
            kept = sink.kept(window)
            wait = runner.submit(window) if kept is None else functools.partial(_same, kept)
        except NpujitError:
            finish_all_but(0)  # The windows before it are kept.
            raise
        in_flight.append(functools.partial(finish, window, samples, wait))
        start += len(samples)
    finish_all_but(0)
    return tally


def _same(results: Results) -> Results:
    return results


def labelling(feed: Feed) -> Callable[[Sequence[NDArray]], Sequence[NDArray]]:
    """Returns a function that puts the classes' names in place of their numbers in some outputs."""
    if not feed.labels:
        return lambda outputs: outputs
    names = np.array(feed.labels)
    position = [output.name for output in feed.model.outputs].index(heads.LABEL)
    return lambda outputs: [names[x] if n == position else x for n, x in enumerate(outputs)]


def without_samples(feed: Feed) -> Sequence[NDArray]:
    """Returns each output for no samples at all, of the shape that the model declares."""
    empty = []
    for output in feed.model.outputs:
        extents = (n if isinstance(n, int) else 0 for n in (output.shape or ())[1:])
        empty.append(np.empty((0, *extents), output.dtype))
    return labelling(feed)(empty)
