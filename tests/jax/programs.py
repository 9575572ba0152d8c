"""Small JAX programs of the everyday kinds. Their results must be the same under JAX."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.experimental.ode import odeint
from jax.scipy import linalg, special, stats


def perceptron():
    """Its data are NumPy's, in 64 bits, and its key is split at each step outside jit."""
    data = np.random.default_rng(0)
    x, labels = data.normal(size=(64, 6)), data.integers(0, 3, 64)
    init, key = jax.nn.initializers.he_normal(), random.PRNGKey(0)
    shapes = [(6, 16), (16, 3)]
    params = [(init(k, s), jnp.zeros(s[1])) for k, s in zip(random.split(key), shapes, strict=True)]

    def loss(params, batch, key):
        h = jax.nn.gelu(batch["x"] @ params[0][0] + params[0][1])
        h = jnp.where(random.bernoulli(key, 0.9, h.shape), h / 0.9, 0)
        logits = jax.nn.log_softmax(jnp.dot(h, params[1][0]) + params[1][1])
        penalty = sum(jnp.abs(leaf).sum() for leaf in jax.tree.leaves(params))
        chosen = jnp.take_along_axis(logits, batch["label"][:, None], 1)
        return 1e-3 * penalty - chosen.mean(), jnp.mean(logits.argmax(-1) == batch["label"])

    @functools.partial(jax.jit, donate_argnums=0)
    def step(params, batch, key, rate):
        metrics, grads = jax.value_and_grad(loss, has_aux=True)(params, batch, key)
        return jax.tree.map(lambda p, g: p - rate * g, params, grads), metrics

    for number in range(10):
        key, part = random.split(key)
        params, metrics = step(params, {"x": x, "label": labels}, part, 0.5 / (1 + number))
    return jax.device_get(params), metrics


def convolutional_network():
    keys = random.split(random.key(1), 3)
    images = random.uniform(keys[0], (4, 8, 8, 2))
    params = {"conv": random.normal(keys[1], (3, 3, 2, 4)), "out": random.normal(keys[2], (4,))}

    def loss(params):
        layouts = ("NHWC", "HWIO", "NHWC")
        h = lax.conv_general_dilated(images, params["conv"], (1, 1), "SAME", None, None, layouts)
        h = jax.nn.relu(jax.nn.standardize(h, (0, 1, 2)))
        h = lax.reduce_window(h, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.mean((h.mean((1, 2)) @ params["out"] - jnp.arange(4)) ** 2)

    return jax.jit(jax.value_and_grad(loss))(params)


def transformer():
    """Its layers are scanned and checkpointed, and it decodes into a cache at a traced position."""
    keys = random.split(random.key(2), 3)
    table = random.normal(keys[0], (11, 8))
    layers = random.normal(keys[1], (2, 8, 24)) / jnp.sqrt(8)
    tokens = random.randint(keys[2], (2, 6), 0, 11)

    def logits(layers, tokens):
        @jax.checkpoint
        def layer(h, w):
            with jax.named_scope("attention"):
                q, k, v = (x.reshape(2, 6, 2, 4) for x in jnp.split(h @ w, 3, -1))
                h += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(h.shape)
            return h * lax.rsqrt(jnp.mean(h**2, -1, keepdims=True) + 1e-6), None

        positions = jnp.sin(jnp.arange(6)[:, None] / 10000 ** (jnp.arange(8) / 8))
        return lax.scan(layer, table[tokens] + positions, layers)[0] @ table.T

    def decode(position, tokens):
        scores = logits(layers, tokens)[:, position] / 4
        chosen = random.categorical(random.fold_in(keys[2], position), scores)
        return tokens.at[:, position + 1].set(chosen)  # The last one is dropped.

    grads = jax.jit(jax.grad(lambda w: special.logsumexp(logits(w, tokens), -1).mean()))(layers)
    return grads, lax.fori_loop(2, 6, decode, tokens)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["x", "v"], meta_fields=["dt"])
@dataclasses.dataclass(frozen=True)
class Bodies:
    x: jax.Array
    v: jax.Array
    dt: float


def n_body():
    masses = jnp.linspace(0.5, 2, 8)

    def energy(x):
        squares = jnp.sum((x[:, None] - x) ** 2, -1) + 0.1
        return -jnp.sum(jnp.triu(jnp.outer(masses, masses) / jnp.sqrt(squares), 1))

    def leapfrog(bodies, _):
        v = bodies.v - bodies.dt * jax.grad(energy)(bodies.x) / masses[:, None]
        return Bodies(bodies.x + bodies.dt * v, v, bodies.dt), energy(bodies.x)

    start = Bodies(*random.normal(random.key(3), (2, 8, 3)), 0.01)
    return jax.jit(lambda bodies: lax.scan(leapfrog, bodies, length=40))(start)


def heat_and_life():
    x, y = jnp.meshgrid(*[jnp.linspace(-1, 1, 12)] * 2)

    def relax(state):
        u, _, count = state
        inner = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        new = u.at[1:-1, 1:-1].set(inner).at[0].set(1)
        return new, jnp.abs(new - u).max(), count + 1

    def live(cells, _):
        shifts = [(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1) if a or b]
        around = sum(jnp.roll(cells, shift, (0, 1)) for shift in shifts)
        return ((around == 3) | (cells & (around == 2))).astype(jnp.uint8), cells.sum()

    heat = lax.while_loop(lambda s: s[1] > 1e-2, relax, (jnp.exp(-(x**2 + y**2)), jnp.inf, 0))
    cells = random.bernoulli(random.key(4), 0.4, (12, 12)).astype(jnp.uint8)
    return heat, lax.scan(live, cells, None, 8)


class Chain(NamedTuple):
    position: jax.Array
    accepted: jax.Array


def metropolis():
    def log_density(x):
        return stats.norm.logpdf(x, 1, 2).sum() + stats.gamma.logpdf(jnp.exp(x[0]), 3)

    def step(chain, key):
        for_move, for_test = random.split(key)
        moved = chain.position + 0.8 * random.normal(for_move, chain.position.shape)
        takes = jnp.log(random.uniform(for_test)) < log_density(moved) - log_density(chain.position)
        return lax.cond(takes, lambda: Chain(moved, chain.accepted + 1), lambda: chain), moved[0]

    def run(key):
        return lax.scan(step, Chain(jnp.zeros(2), jnp.array(0)), random.split(key, 30))

    return jax.jit(jax.vmap(run))(random.split(random.key(5), 3))


def gaussian_process():
    x = jnp.linspace(0, 5, 12)
    y = jnp.sin(x) + 0.1 * random.normal(random.key(6), x.shape)

    def evidence(params):
        distances = jax.vmap(lambda a: jax.vmap(lambda b: (a - b) ** 2)(x))(x)
        kernel = jnp.exp(-distances / jax.nn.softplus(params["length"]))
        factor = jnp.linalg.cholesky(kernel + params["noise"] ** 2 * jnp.eye(12))
        return y @ linalg.cho_solve((factor, True), y) / 2 + jnp.log(jnp.diag(factor)).sum()

    return jax.value_and_grad(evidence)({"noise": 0.3, "length": jnp.array(1.0)})


def elimination():
    """It factorises by a loop with pivoting, and solves a tridiagonal system by two scans."""

    def eliminate(k, a):
        rows = jnp.arange(len(a))
        pivot = jnp.argmax(jnp.where(rows >= k, jnp.abs(a[:, k]), -1))
        a = a.at[jnp.array([k, pivot])].set(a[jnp.array([pivot, k])])
        return a - jnp.outer(jnp.where(rows > k, a[:, k] / a[k, k], 0), a[k])

    def forward(last, b):
        c = -1 / (4 + last[0])
        return ((c, -c * (b + last[1])),) * 2

    matrix = random.normal(random.key(7), (6, 6))
    _, (c, d) = lax.scan(forward, (0.0, 0.0), matrix[0])
    solution = lax.scan(lambda x, row: (row[1] - row[0] * x,) * 2, 0.0, (c, d), reverse=True)[1]
    return jax.jit(lambda a: lax.fori_loop(0, 5, eliminate, a))(matrix), solution


def predators_and_prey():
    def slope(y, t, rates):
        return {
            "prey": y["prey"] * (rates[0] - y["hunters"]),
            "hunters": y["hunters"] * (y["prey"] - death * t),
        }

    def misfit(prey, times, rates):
        return jnp.sum(odeint(slope, {"prey": prey, "hunters": 0.5}, times, rates)["prey"] ** 2)

    death = jnp.array(0.8)
    return jax.value_and_grad(misfit, (0, 1, 2))(jnp.ones(()), jnp.linspace(0, 2, 4), jnp.ones(2))


def spectral_waves():
    k = 2 * jnp.pi * jnp.fft.fftfreq(32, 0.25)

    @jax.jit
    def step(psi):
        psi *= jnp.exp(0.05j * jnp.abs(psi) ** 2)
        return jnp.fft.ifft(jnp.fft.fft(psi) * jnp.exp(-0.025j * k**2))

    psi = 1 / jnp.cosh(jnp.arange(-4, 4, 0.25)) + 0j
    for _ in range(5):
        psi = step(psi)
    return psi


def newton_and_implicit_gradient():
    @functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
    def root(f, a):
        return lax.fori_loop(0, 12, lambda _, x: x - f(x, a) / jax.grad(f)(x, a), a)

    def backward(f, saved, g):
        slope, along = jax.grad(f, (0, 1))(*saved)
        return (-g * along / slope,)

    def rosenbrock(x):
        return jnp.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    root.defvjp(lambda f, a: (root(f, a), (root(f, a), a)), backward)
    x = jnp.array([0.8, 0.7, 0.5])
    for _ in range(3):
        x -= jnp.linalg.solve(jax.hessian(rosenbrock)(x), jax.grad(rosenbrock)(x))
    return x, jax.vmap(jax.grad(lambda a: root(lambda x, a: x**3 - a, a)))(jnp.arange(1.0, 4))


def clusters_and_particles():
    keys = random.split(random.key(8), 3)
    points = random.normal(keys[0], (40, 2)) + 3 * random.rademacher(keys[1], (40, 1))

    def lloyd(_, centres):
        nearest = jnp.linalg.norm(points[:, None] - centres, axis=-1).argmin(1)
        counts = jnp.bincount(nearest, length=3)[:, None]
        return jax.ops.segment_sum(points, nearest, 3) / jnp.maximum(counts, 1)

    weights = jax.nn.softmax(-(points[:, 0] ** 2) / 8)
    resampled = jnp.searchsorted(jnp.cumsum(weights), (jnp.arange(40) + 0.5) / 40)
    centres = lax.fori_loop(0, 4, lloyd, random.choice(keys[2], points, (3,), replace=False))
    return centres, points[resampled], points[points[:, 0] > 0].mean(0)


def mixed_precision():
    """A policy gradient in bfloat16, whose returns come from an associative scan."""
    w = random.normal(random.key(9), (4, 3), jnp.bfloat16) / jnp.sqrt(4)
    states = jnp.eye(4, dtype=jnp.bfloat16)[jnp.arange(8) % 4]

    def combine(later, earlier):
        return later[0] * earlier[0], earlier[0] * later[1] + earlier[1]

    returns = lax.associative_scan(combine, (jnp.full(8, 0.5), jnp.ones(8)), reverse=True)[1]
    return jax.grad(lambda w: -(jax.nn.log_softmax(states @ w * 2.0)[:, 0] * returns).mean())(w)
