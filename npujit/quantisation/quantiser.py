"""Takes a model through the steps of quantising: find its layers, calibrate, write, and judge.

A model comes in with its samples and a scheme. A quantised model goes out, with the layers that
were asked for, or that break the tolerance, left in floats.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from npujit import settings
from npujit.analysis.check import subjects
from npujit.analysis.layers import Key, Layer
from npujit.analysis.precision.criteria import Criteria
from npujit.analysis.precision.expectation import CannotJudgeError
from npujit.analysis.precision.records import first_few, number
from npujit.inference.model import Model
from npujit.lowering.ir.graph import Graph
from npujit.lowering.precision import blocks
from npujit.lowering.precision.policy import Overlay
from npujit.lowering.precision.quantised import SCHEMES, check_scheme
from npujit.quantisation import calibration, modules, weights
from npujit.quantisation.ranges import Histogram
from npujit.quantisation.samples import Samples
from npujit.quantisation.traced_graphs import TracedWriter
from npujit.quantisation.weights import Operands
from npujit.runtime import devices
from npujit.runtime.base.chips import Chip
from npujit.runtime.base.errors import ArgumentError, UnsupportedError, warn
from npujit.runtime.base.suggestions import did_you_mean

if TYPE_CHECKING:
    from npujit.quantisation.onnx_graphs import OnnxWriter

# The search sees only the worst samples, and its ops sum in another order than the whole program.
# So each round that still fails searches again, with this share of the tolerance.
_SHARES = (1, 0.95, 0.9, 0.7, 0.5, 0.1, 0)


class Quantiser:
    def __init__(
        self, model: Model, samples: Samples | None, scheme: str, skip: Collection[str]
    ) -> None:
        self._model, self._samples, self._scheme = model, samples, scheme
        self._writer = self._writer_for_model()
        self.names = [*dict.fromkeys(layer.name for layer in self._writer.layers)]
        self._check_names(skip)
        self._layers = [*filter(self._has_kernel, self._writer.layers)]
        if not self._layers:
            raise ArgumentError(
                f"There is no layer to quantise with {scheme}. A layer is a matrix product or, "
                "except in w8a8_dynamic, a convolution, whose weight is a constant. Let a function "
                "close over its weights, and not take them as arguments."
            )
        self.skipped = set(skip)
        self._operands: dict[tuple[Key, object], Operands] = {}
        self._inputs: dict[Key, Histogram] = {}
        self._errors: dict[Model, float] = {}
        self._chip = self._checked_chip()
        if SCHEMES[scheme].is_calibrated and self._remaining():
            self._calibrate()

    def quantised(self) -> Model:
        original = self._model.definition
        definition = dataclasses.replace(
            original,
            source=self._writer.written(self._scheme, self._operands_of),
            # A model from PyTorch was traced for every batch size.
            batch_sizes=() if original.source.kind == "aten" else original.batch_sizes,
            skipped=tuple(name for name in self.names if name in self.skipped),
            digest=None,
            onnx_file=None,
        )
        return Model(definition, self._model.device)

    def within(self, criteria: Criteria) -> Model:
        """Skips more layers until the error on all the samples meets the tolerance."""
        if self._samples is None:
            raise ArgumentError("A tolerance needs data to judge the model on. Pass some inputs.")
        for share in (*_SHARES, None):
            model = self.quantised()
            try:
                error, names = self._samples.study(model, criteria).layers_to_skip(share)
            except CannotJudgeError as cause:
                raise ArgumentError(f"The tolerance cannot be checked: {cause}.") from None
            if error <= criteria.tolerance:
                if not self._remaining():
                    warn(f"Every layer is left in floats, to meet {criteria.tolerance:g}.")
                self._errors[model] = error
                return model
            if not self._remaining():
                break
            self.skipped.update(names)
        raise ArgumentError(
            f"No set of skipped layers meets the tolerance of {criteria.tolerance:g}: the error "
            f"stays at {number(error)}. The rest comes from the precision policy, so mend that "
            "with npujit.find_policy first, or loosen the tolerance."
        )

    def error(self, model: Model, criteria: Criteria) -> float:
        """Returns the metric's value for a quantised model, or NaN if it cannot be judged."""
        assert self._samples is not None
        if model not in self._errors:
            try:
                self._errors[model], _ = self._samples.study(model, criteria).layers_to_skip(None)
            except (CannotJudgeError, UnsupportedError) as cause:
                warn(f"The quantised model was not judged: {str(cause).rstrip('.')}.")
        return self._errors.get(model, math.nan)

    @property
    def quantised_names(self) -> list[str]:
        return [*dict.fromkeys(layer.name for layer in self._remaining())]

    def _has_kernel(self, layer: Layer) -> bool:
        """The chip scales each token's row in a matrix product, and has no such convolution."""
        return layer.is_matmul or self._scheme != "w8a8_dynamic"

    def _remaining(self) -> list[Layer]:
        return [layer for layer in self._layers if layer.name not in self.skipped]

    def _writer_for_model(self) -> TracedWriter | OnnxWriter:
        definition = self._model.definition
        if definition.source.kind == "traced":
            return TracedWriter(definition)
        graph = self._graph_at_any_sizes()
        if definition.source.kind == "aten":
            shapes = [node.shape for node in graph.inputs[: len(definition.inputs)]]
            return TracedWriter(modules.as_traced(definition, shapes))
        from npujit.quantisation.onnx_graphs import OnnxWriter  # It imports onnx.

        return OnnxWriter(definition, graph)

    def _graph_at_any_sizes(self) -> Graph:
        """With no data, the sizes are those that `check` assumes."""
        if self._samples and (batch := self._samples.first()):
            return self._model.trace(*batch.arrays).graph
        subject = subjects.subject_of(self._model, (), {}, Overlay())
        if subject.is_outline:
            raise ArgumentError("Finding this model's layers takes data. Pass some inputs.")
        return subject.graph

    def _check_names(self, skip: Iterable[str]) -> None:
        for name in skip:
            if name not in self.names:
                sentences = [
                    f"skip names {name!r}, which is no layer of this model.",
                    did_you_mean(name, self.names),
                    f"Its layers are {first_few(self.names)}." if self.names else "",
                ]
                raise ArgumentError(" ".join(filter(None, sentences)))

    def _checked_chip(self) -> Chip:
        """Refuses a scheme that the chip lacks before the data is read."""
        definition = self._model.definition
        device = devices.default_device() if self._model.device is None else self._model.device
        options = settings.resolve(settings.current, (definition.overlay,), devices.resolve(device))
        for layer in self._remaining():
            origin = layer.op.origin
            _, chip = blocks.settings_within(
                origin.precision_blocks, options.policy, options.chip, options.ascend_policy
            )
            check_scheme(self._scheme, origin, chip)
        return options.chip

    def _calibrate(self) -> None:
        """A layer whose input has no range stays in floats, which is right for any later input."""
        layers = self._remaining()
        if self._samples:
            self._inputs = calibration.histograms(self._samples, {layer.key for layer in layers})
        if not any(histogram.count for histogram in self._inputs.values()):
            raise ArgumentError(
                f"The calibration data is empty, so the layer {layers[0].name!r} has no range for "
                "its input. Pass typical inputs, or use w8a8_dynamic, w8a16 or w4a16, which need "
                "none."
            )
        calibrated = {layer.name for layer in layers if self._has_range(layer)}
        if blind := [*dict.fromkeys(x.name for x in layers if x.name not in calibrated)]:
            self.skipped.update(blind)
            warn(
                f"The calibration data gives only zeros, or no input at all, to {first_few(blind)}"
                ", so it is left in floats. Calibrate on typical inputs."
            )

    def _has_range(self, layer: Layer) -> bool:
        return self._inputs[layer.key].largest >= weights.SMALLEST_RANGE

    def _operands_of(self, layer: Layer) -> Operands | None:
        """Returns None for a layer that stays in floats."""
        if layer.name in self.skipped or not self._has_kernel(layer):
            return None
        if SCHEMES[self._scheme].is_calibrated and not self._has_range(layer):
            return None
        key = layer.key, layer.bias
        if key not in self._operands:
            inputs = self._inputs.get(layer.key) or Histogram()
            self._operands[key] = weights.quantised(layer, self._scheme, inputs, self._chip)
        return self._operands[key]
