"""Runs a transformer block with its heads and its hidden units spread over eight devices.

Its values and gradients are held against those of the same block on one device. The program uses
JAX's names. By itself it runs on npujit, and `--peer` runs it on JAX with eight host devices.

    python examples/tensor_parallel.py
    npujit run --jax examples/tensor_parallel.py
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

DEVICES, HEAD_WIDTH = 8, 64

# The first product of each half is cut by columns and the second by rows, so one sum ends it.
COLUMNS, ROWS = P(None, "model"), P("model", None)
SPECS = {"q": COLUMNS, "k": COLUMNS, "v": COLUMNS, "out": ROWS, "up": COLUMNS, "down": ROWS}


def normalised(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def attention(weights, x):
    def heads(name):
        return (x @ weights[name]).reshape(len(x), -1, HEAD_WIDTH).swapaxes(0, 1)

    scores = heads("q") @ heads("k").swapaxes(1, 2) * HEAD_WIDTH**-0.5
    mixed = jax.nn.softmax(scores, axis=-1) @ heads("v")
    return mixed.swapaxes(0, 1).reshape(len(x), -1) @ weights["out"]


def block(weights, x, total=lambda part: part):
    x = x + total(attention(weights, normalised(x)))
    return x + total(jax.nn.gelu(normalised(x) @ weights["up"]) @ weights["down"])


def parallel_block(mesh):
    def on_one_device(weights, x):
        return block(weights, x, lambda part: jax.lax.psum(part, "model"))

    return jax.shard_map(on_one_device, mesh=mesh, in_specs=(SPECS, P()), out_specs=P())


def prepared(tokens, width):
    """Returns the mesh, the weights, the weights in parts on the mesh, and an input."""
    rng = np.random.default_rng(0)
    shapes = dict.fromkeys(SPECS, (width, width))
    shapes |= {"up": (width, 4 * width), "down": (4 * width, width)}
    weights = {
        name: rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
        for name, shape in shapes.items()
    }
    mesh = Mesh(np.array(jax.devices()[:DEVICES]), ("model",))
    parts = {
        name: jax.device_put(weights[name], NamedSharding(mesh, SPECS[name])) for name in SPECS
    }
    return mesh, weights, parts, rng.standard_normal((tokens, width), np.float32)


def with_gradients(function):
    def loss(weights, x):
        y = function(weights, x)
        return jnp.mean(y**2), y

    return jax.jit(jax.value_and_grad(loss, has_aux=True))


def main():
    mesh, weights, parts, x = prepared(tokens=32, width=DEVICES * HEAD_WIDTH)
    (_, wanted), wanted_gradients = with_gradients(block)(weights, x)
    (loss, y), gradients = with_gradients(parallel_block(mesh))(parts, x)

    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4)
    print(f"loss: {float(loss):.6f}")
    for name in SPECS:
        np.testing.assert_allclose(gradients[name], wanted_gradients[name], rtol=1e-4, atol=1e-6)
        print(f"norm of the gradient of {name}: {np.linalg.norm(np.asarray(gradients[name])):.6f}")
    print("The values and gradients are those of one device.")


if __name__ == "__main__":
    main()
