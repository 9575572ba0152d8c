"""Quantises a classifier of handwritten digits to int8, finds the layer that breaks, and mends it.

    python examples/quantise_digits.py --output digits.npujit --skip-layers amct.cfg

It needs the `examples` extra. One of the network's features has a far larger scale than the rest,
like a transformer's outlier channels. One int8 step for the whole input then wipes out the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click
import numpy as np
from sklearn import datasets, model_selection, neural_network

import npujit
from npujit import nn

WIDTHS = (128, 64, 64)
OUTLIER = 500
TOLERANCE = 0.05


def trained(images: Any, labels: Any) -> Callable[[Any], Any]:
    fitted = neural_network.MLPClassifier(WIDTHS, random_state=0, tol=0.01).fit(images, labels)
    weights, biases = fitted.coefs_, fitted.intercepts_

    def network(x: Any) -> Any:
        for number, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            with npujit.scope(f"layer{number}"):
                x = x @ weight + bias
                x = nn.relu(x) if number < len(WIDTHS) else x
            x = x * scales if number == 0 else x
        return x

    # The second layer undoes the scale, so in floats the network computes what it was trained to.
    scales = np.ones(WIDTHS[0], np.float32)
    scales[np.maximum(images @ weights[0] + biases[0], 0).mean(axis=0).argmax()] = OUTLIER
    weights[1] = weights[1] / scales[:, None]
    return network


@click.command(help=__doc__)
@click.option("--output", metavar="FILE", help="Save the mended model.")
@click.option("--skip-layers", "--skip_layers", metavar="FILE", help="Write AMCT's configuration.")
def main(output: str | None, skip_layers: str | None) -> None:
    images, labels = datasets.load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = model_selection.train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, random_state=0, stratify=labels
    )
    network = trained(train_images, train_labels)
    calibration = train_images[:256]

    def show_accuracy(title: str, model: npujit.Model) -> None:
        (logits,) = model(test_images)
        click.echo(f"{title}: {np.mean(np.asarray(logits).argmax(axis=1) == test_labels):.1%}")

    show_accuracy("float32", npujit.export(network, test_images))
    broken = npujit.quantize(network, calibration)
    show_accuracy("int8", broken)

    report = npujit.precision_report(broken, calibration, reference=network, tolerance=TOLERANCE)
    click.echo(report.verdict)

    mended = npujit.quantize(network, calibration, tolerance=TOLERANCE)
    show_accuracy(f"int8 without {', '.join(mended.skipped)}", mended)
    if output:
        mended.save(output)
    if skip_layers:
        mended.save_skip_layers(skip_layers)


if __name__ == "__main__":
    main()
