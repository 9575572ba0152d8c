"""Trains a small convolutional network on scikit-learn's 8x8 handwritten digits.

    python examples/train_cnn.py --epochs 10 --precision-mode allow_mix_precision

It needs the `examples` extra. One jitted function holds a whole step: both passes and the update.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import npujit
from npujit import nn, tree
from npujit import numpy as xp

WEIGHT_SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "head": (10, 32 * 2 * 2)}
BATCH_SIZE, LEARNING_RATE, MOMENTUM = 32, 0.03, 0.9

Parameters = dict[str, tuple[Any, Any]]  # a weight and a bias for each layer


def initial_parameters(rng: np.random.Generator) -> Parameters:
    def layer(shape: tuple[int, ...]) -> tuple[Any, Any]:
        scale = math.sqrt(2 / math.prod(shape[1:]))
        return scale * rng.standard_normal(shape, np.float32), np.zeros(shape[0], np.float32)

    return {name: layer(shape) for name, shape in WEIGHT_SHAPES.items()}


def logits(parameters: Parameters, images: Any) -> Any:
    x = nn.max_pool2d(nn.relu(nn.conv2d(images, *parameters["first"], padding="same")), 2)
    x = nn.max_pool2d(nn.relu(nn.conv2d(x, *parameters["second"], padding="same")), 2)
    weight, bias = parameters["head"]
    return x.reshape(len(x), -1) @ weight.T + bias


def loss(parameters: Parameters, images: Any, labels: Any) -> Any:
    log_odds = nn.log_softmax(logits(parameters, images))
    return -xp.take_along_axis(log_odds, labels[:, None], axis=1).mean()


@npujit.jit
def step(parameters: Parameters, velocity: Parameters, images: Any, labels: Any) -> Any:
    value, gradient = npujit.value_and_grad(loss)(parameters, images, labels)
    velocity = tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
    return tree.map(lambda p, v: p - LEARNING_RATE * v, parameters, velocity), velocity, value


@npujit.jit
def accuracy(parameters: Parameters, images: Any, labels: Any) -> Any:
    return (logits(parameters, images).argmax(axis=1) == labels).mean()


def train(epochs: int) -> Iterator[tuple[float, float]]:
    """After each epoch, its mean loss, and the accuracy on the quarter of the digits held out."""
    digits, rng = load_digits(), np.random.default_rng(0)
    images, test_images, labels, test_labels = train_test_split(
        (digits.images[:, None] / 16).astype(np.float32), digits.target, random_state=0
    )
    parameters = initial_parameters(rng)
    velocity = tree.map(np.zeros_like, parameters)
    for _ in range(epochs):
        # Batches of one size compile once, so a few digits sit out each epoch.
        order = rng.permutation(len(images))[len(images) % BATCH_SIZE :]
        losses = []
        for batch in order.reshape(-1, BATCH_SIZE):
            parameters, velocity, value = step(parameters, velocity, images[batch], labels[batch])
            losses.append(float(value))
        yield float(np.mean(losses)), float(accuracy(parameters, test_images, test_labels))


@click.command(help=__doc__.splitlines()[0])
@click.option("--epochs", type=click.IntRange(1), default=10, show_default=True)
@click.option("--precision-mode", default="must_keep_origin_dtype", show_default=True)
def main(epochs: int, precision_mode: str) -> None:
    try:
        with npujit.precision(precision_mode):
            for epoch, (mean_loss, score) in enumerate(train(epochs), 1):
                click.echo(f"epoch {epoch}: loss {mean_loss:.4f}, test accuracy {score:.1%}")
    except npujit.errors.NpujitError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
