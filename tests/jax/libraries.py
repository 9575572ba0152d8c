"""Programs on Optax, einops, Equinox and Flax, whose results must be the same under JAX."""

import io

import einops
import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import linen, nnx, serialization
from flax.training import train_state
from jax import lax, random

X = random.normal(random.key(0), (8, 4))
LABELS = jnp.arange(8) % 3
PARAMS = {"w": random.normal(random.key(1), (4, 3)), "b": jnp.zeros(3)}


def _entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


def _loss(params):
    return _entropy(X @ params["w"] + params["b"])


def _trained(optimiser, steps=4):
    def step(carry, _):
        params, state = carry
        value, grads = jax.value_and_grad(_loss)(params)
        extras = {"value": value, "grad": grads, "value_fn": _loss}
        updates, state = optax.with_extra_args_support(optimiser).update(
            grads, state, params, **extras
        )
        return (optax.apply_updates(params, updates), state), value

    (params, _), values = lax.scan(step, (PARAMS, optimiser.init(PARAMS)), length=steps)
    return params, values


def optax_optimisers():
    names = ["adafactor", "adagrad", "adamw", "lamb", "lion", "radam", "rmsprop", "sgd"]
    return jax.jit(lambda: {name: _trained(getattr(optax, name)(0.05)) for name in names})()


def optax_wrappers():
    schedule = optax.warmup_cosine_decay_schedule(0.01, 0.1, 2, 6)
    labelled = {"w": optax.adam(0.1), "b": optax.set_to_zero()}
    optimisers = [
        optax.chain(
            optax.clip_by_global_norm(0.1), optax.adamw(schedule, mask={"w": True, "b": False})
        ),
        optax.chain(
            optax.clip(0.1), optax.ema(0.9), optax.add_noise(0.01, 0.5, 0), optax.sgd(0.1, 0.9)
        ),
        optax.MultiSteps(optax.adam(0.1), every_k_schedule=2).gradient_transformation(),
        optax.multi_transform(labelled, {"w": "w", "b": "b"}),
        optax.apply_if_finite(optax.inject_hyperparams(optax.sgd)(learning_rate=schedule), 3),
        optax.lbfgs(),
    ]
    return jax.jit(lambda: [*map(_trained, optimisers)])()


def optax_eagerly():
    optimiser, params = optax.adam(0.1, mu_dtype=jnp.bfloat16), PARAMS
    state = optimiser.init(params)
    for _ in range(2):
        updates, state = optimiser.update(jax.grad(_loss)(params), state)
        params = optax.apply_updates(params, updates)
    return params, state


def optax_schedules_and_losses():
    schedules = [
        optax.exponential_decay(1.0, 3, 0.5, staircase=True),
        optax.piecewise_constant_schedule(1.0, {2: 0.1}),
        optax.cosine_onecycle_schedule(8, 1.0),
        optax.join_schedules([optax.linear_schedule(0, 1, 3), optax.constant_schedule(1.0)], [3]),
    ]
    losses = [
        "cosine_distance",
        "hinge_loss",
        "huber_loss",
        "kl_divergence",
        "l2_loss",
        "log_cosh",
        "sigmoid_binary_cross_entropy",
        "sigmoid_focal_loss",
        "softmax_cross_entropy",
    ]

    @jax.jit
    def evaluated(x, count):
        targets = optax.smooth_labels(jax.nn.one_hot(LABELS, 4), 0.1)
        found = [getattr(optax.losses, name)(x, targets) for name in losses]
        ctc = optax.ctc_loss(x[None], jnp.zeros((1, 8)), LABELS[None, 1:3], jnp.zeros((1, 2)))
        return found, ctc, [schedule(count) for schedule in schedules]

    return evaluated(X, jnp.int32(4)), [jnp.asarray(schedule(4)) for schedule in schedules]


def einops_patterns():
    def patterns(x):
        packed, shapes = einops.pack([x, LABELS], "n *")
        return (
            einops.rearrange(x, "(a b) (c d) -> d (c a) b", a=2, c=2),
            einops.reduce(x, "(a b) c -> a", "mean", a=2),
            einops.reduce(LABELS, "(a b) -> b", "sum", a=2),
            einops.repeat(x, "a b -> a 2 b"),
            einops.einsum(x, x, "n a, n b -> a b"),
            einops.unpack(packed, shapes, "n *"),
        )

    return patterns(X), jax.jit(patterns)(X)


class _Network(eqx.Module):
    layers: list
    gain: float = eqx.field(static=True, default=2.0)

    def __init__(self, key):
        keys = random.split(key, 4)
        self.layers = [
            eqx.nn.Conv1d(1, 4, 2, padding=1, key=keys[0]),
            eqx.nn.MultiheadAttention(2, 4, key=keys[1]),
            eqx.nn.GRUCell(4, 4, key=keys[2]),
            eqx.nn.LayerNorm(4),
            eqx.nn.MLP(4, 3, 8, 1, key=keys[3]),
        ]

    def __call__(self, x, key):
        conv, attention, cell, norm, mlp = self.layers
        h = eqx.nn.MaxPool1d(2)(conv(x[None])).T
        h = lax.scan(lambda c, row: (cell(row, c), None), jnp.zeros(4), attention(h, h, h))[0]
        return self.gain * mlp(eqx.nn.Dropout(0.2)(norm(h), key=key))


def equinox_training():
    model, optimiser = _Network(random.key(2)), optax.sgd(0.1)

    @eqx.filter_jit
    def step(model, state, key):
        keys = random.split(key, 8)
        value, grads = eqx.filter_value_and_grad(lambda m: _entropy(eqx.filter_vmap(m)(X, keys)))(
            model
        )
        updates, state = optimiser.update(grads, state)
        return eqx.apply_updates(model, updates), state, value

    state = optimiser.init(eqx.filter(model, eqx.is_array))
    for number in range(3):
        model, state, value = step(model, state, random.key(number))
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, eqx.tree_at(lambda m: m.layers[3].bias, model, jnp.ones(4)))
    file.seek(0)
    return eqx.filter(eqx.tree_deserialise_leaves(file, model), eqx.is_array), value


class _Linen(linen.Module):
    @linen.compact
    def __call__(self, x, is_training):
        h = linen.Conv(4, (2,))(x[..., None]) + linen.Embed(3, 4)(LABELS)[:, None]
        h = linen.BatchNorm(use_running_average=not is_training)(linen.avg_pool(h, (2,)))
        h = linen.LayerNorm()(h + linen.MultiHeadDotProductAttention(2)(h))
        h = linen.RNN(linen.GRUCell(4))(linen.remat(linen.Dense)(4)(h))
        h = linen.Dropout(0.2, deterministic=not is_training)(linen.gelu(h))
        return linen.Dense(3)(h.reshape(len(x), -1))


def flax_linen_training():
    model = _Linen()
    variables = jax.jit(model.init, static_argnums=2)(random.key(3), X, False)
    state = train_state.TrainState.create(
        apply_fn=model.apply, params=variables["params"], tx=optax.sgd(0.1)
    )

    @jax.jit
    def step(state, statistics):
        def loss(params):
            given = {"params": params, "batch_stats": statistics}
            keys = {"dropout": random.key(state.step)}
            logits, changed = state.apply_fn(given, X, True, rngs=keys, mutable="batch_stats")
            return _entropy(logits), changed["batch_stats"]

        grads, statistics = jax.grad(loss, has_aux=True)(state.params)
        return state.apply_gradients(grads=grads), statistics

    statistics = variables["batch_stats"]
    for _ in range(3):
        state, statistics = step(state, statistics)
    return serialization.from_bytes(state, serialization.to_bytes(state)), statistics


def flax_nnx_training():
    rngs = nnx.Rngs(4)
    model = nnx.Sequential(
        nnx.Linear(4, 6, rngs=rngs),
        nnx.BatchNorm(6, rngs=rngs),
        nnx.relu,
        nnx.Dropout(0.2, rngs=rngs),
        nnx.Linear(6, 3, rngs=rngs),
    )
    optimiser = nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimiser):
        value, grads = nnx.value_and_grad(lambda model: _entropy(model(X)))(model)
        optimiser.update(model, grads)
        return value

    values = [step(model, optimiser) for _ in range(3)]
    model.eval()
    return values, model(X), nnx.state(model, nnx.Param)
