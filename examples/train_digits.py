"""Trains a small network on scikit-learn's handwritten digits.

    python examples/train_digits.py --epochs 30 --precision-mode allow_mix_precision

It needs the `examples` extra. The loss, its gradient and the Adam update compile to one program.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import click
import numpy as np
from sklearn import datasets, model_selection

import npujit
from npujit import nn, tree

WIDTHS = (64, 128, 10)
BATCH_SIZE = 64
LEARNING_RATE = 5e-3


class Layer(NamedTuple):
    weight: Any
    bias: Any


class State(NamedTuple):
    layers: list[Layer]
    mean: list[Layer]  # running means of the gradient and of its square
    square: list[Layer]
    steps: Any


def initial_state(rng: np.random.Generator) -> State:
    layers = [
        Layer(rng.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(WIDTHS)
    ]
    zeros = tree.map(np.zeros_like, layers)
    return State(layers, zeros, zeros, np.float32(0))


def predict(layers: list[Layer], x: Any) -> Any:
    for weight, bias in layers[:-1]:
        x = nn.relu(x @ weight + bias)
    return x @ layers[-1].weight + layers[-1].bias


def loss(layers: list[Layer], images: Any, labels: Any) -> Any:
    log_chances = nn.log_softmax(predict(layers, images))
    return -np.take_along_axis(log_chances, labels[:, None], axis=1).mean()


@npujit.jit
def train_step(state: State, images: Any, labels: Any) -> tuple[State, Any]:
    value, gradient = npujit.value_and_grad(loss)(state.layers, images, labels)
    steps = state.steps + 1
    mean = tree.map(lambda old, g: 0.9 * old + 0.1 * g, state.mean, gradient)
    square = tree.map(lambda old, g: 0.999 * old + 0.001 * g * g, state.square, gradient)
    rate = LEARNING_RATE * np.sqrt(1 - 0.999**steps) / (1 - 0.9**steps)
    layers = tree.map(
        lambda x, m, s: x - rate * m / (np.sqrt(s) + 1e-4), state.layers, mean, square
    )
    return State(layers, mean, square, steps), value


@npujit.jit
def accuracy(layers: list[Layer], images: Any, labels: Any) -> Any:
    return np.mean(predict(layers, images).argmax(axis=1) == labels)


@click.command(help=__doc__)
@click.option("--epochs", type=click.IntRange(min=1), default=30, show_default=True)
@click.option("--precision-mode", "--precision_mode", default="must_keep_origin_dtype")
def main(epochs: int, precision_mode: str) -> None:
    try:
        policy = npujit.Policy(precision_mode)
    except npujit.errors.NpujitError as error:
        raise click.UsageError(str(error)) from None
    images, labels = datasets.load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = model_selection.train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.25, random_state=0, stratify=labels
    )
    rng = np.random.default_rng(0)
    state = initial_state(rng)
    batches = len(train_labels) // BATCH_SIZE  # whole ones only, so that one program serves all
    with npujit.precision(policy):
        for epoch in range(1, epochs + 1):
            order = rng.permutation(len(train_labels))[: batches * BATCH_SIZE]
            for rows in order.reshape(batches, BATCH_SIZE):
                state, value = train_step(state, train_images[rows], train_labels[rows])
            click.echo(f"epoch {epoch}: loss {value:.4f}")
        click.echo(f"test accuracy: {accuracy(state.layers, test_images, test_labels):.1%}")


if __name__ == "__main__":
    main()
