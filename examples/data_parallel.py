"""Trains a small classifier with each batch spread over eight devices.

The weights are held against those of the same training on one device. The program uses JAX's names.
By itself it runs on npujit, and `--peer` runs it on JAX with eight host devices.

    python examples/data_parallel.py
    npujit run --jax examples/data_parallel.py
"""

import os
import sys

if "--peer" in sys.argv:
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
elif __name__ == "__main__":
    import npujit

    npujit.install_as_jax()

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

DEVICES, BATCH, FEATURES, HIDDEN, CLASSES = 8, 256, 32, 64, 4
STEPS, LEARNING_RATE = 30, 0.5


def cross_entropy(weights, x, labels):
    logits = jnp.tanh(x @ weights["hidden"]) @ weights["out"] + weights["bias"]
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES), -1))


def step(weights, x, labels, mean=lambda loss: loss):
    """The devices share the weights, so their gradients are summed without being asked."""
    loss, gradients = jax.value_and_grad(lambda w: mean(cross_entropy(w, x, labels)))(weights)
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), loss


def main():
    rng = np.random.default_rng(0)
    start = {
        "hidden": rng.standard_normal((FEATURES, HIDDEN), np.float32) * FEATURES**-0.5,
        "out": rng.standard_normal((HIDDEN, CLASSES), np.float32) * HIDDEN**-0.5,
        "bias": np.zeros(CLASSES, np.float32),
    }
    teacher = rng.standard_normal((FEATURES, CLASSES))
    mesh = Mesh(np.array(jax.devices()[:DEVICES]), ("data",))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(P(), P("data"), P("data")), out_specs=P())
    def parallel_step(weights, x, labels):
        return step(weights, x, labels, lambda loss: jax.lax.pmean(loss, "data"))

    single_step = jax.jit(step)
    weights, wanted = jax.device_put(start, NamedSharding(mesh, P())), start
    for number in range(1, STEPS + 1):
        x = rng.standard_normal((BATCH, FEATURES), np.float32)
        batch = x, (x @ teacher).argmax(1).astype(np.int32)
        parts = jax.device_put(batch, NamedSharding(mesh, P("data")))
        weights, loss = parallel_step(weights, *parts)
        wanted, _ = single_step(wanted, *batch)
        if number % 10 == 0:
            print(f"loss after {number} steps: {float(loss):.6f}")

    for name in start:
        np.testing.assert_allclose(weights[name], wanted[name], rtol=1e-4, atol=1e-5)
    print("The weights are those of one device.")


if __name__ == "__main__":
    main()
