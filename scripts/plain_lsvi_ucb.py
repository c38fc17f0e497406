"""LSVI-UCB as one would first write it, in NumPy and in JAX: the benchmark's yardsticks.

Both plan over all H layers before each interval, start in state 0, and return the cost paid.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tables:
    features: np.ndarray  # [S, A, d]
    costs: np.ndarray  # [S, A]
    cdf: np.ndarray  # [S, A, S]: a draw above the last entry is the goal.
    b_star: float


def in_numpy(tables: Tables, horizon: int, episodes: int, seed: int) -> float:
    """One seed."""
    rng = np.random.default_rng(seed)
    states, actions, dim = tables.features.shape
    pairs = tables.features.reshape(-1, dim)
    gram, costs, arrivals = np.eye(dim), np.zeros(dim), np.zeros((dim, states + 1))
    state, paid = 0, 0.0
    while episodes:
        inverse = np.linalg.inv(gram)
        bonus = tables.b_star * np.sqrt((pairs @ inverse * pairs).sum(1))
        offset, gain = inverse @ costs, inverse @ arrivals[:, :-1]
        values, layers = np.full(states, 2 * tables.b_star), []
        for _ in range(horizon):
            layers.append((pairs @ (offset + gain @ values) - bonus).reshape(states, actions))
            values = layers[-1].min(1).clip(0, 3 * tables.b_star)
        for q_values in reversed(layers):
            pair = state, q_values[state].argmin()
            phi, state = tables.features[pair], int((tables.cdf[pair] <= rng.random()).sum())
            gram += np.outer(phi, phi)
            costs += phi * tables.costs[pair]
            arrivals[:, state] += phi
            paid += tables.costs[pair]
            if state == states:
                state, episodes = 0, episodes - 1
                break
    return paid


@functools.partial(jax.jit, static_argnums=(1, 2))
@functools.partial(jax.vmap, in_axes=(None, None, None, 0))
def in_jax(tables: Tables, horizon: int, episodes: int, key: jax.Array) -> jax.Array:
    """One seed for each key, through `jit(vmap(...))` and nothing more."""
    features = jnp.asarray(tables.features)
    states, _, dim = features.shape

    def interval(carry: tuple) -> tuple:
        done, state, (_, gram, costs, arrivals, _) = carry
        inverse = jnp.linalg.inv(gram)
        bonus = tables.b_star * jnp.sqrt((features @ inverse * features).sum(-1))

        def layer(values: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            weights = inverse @ (costs + arrivals[:, :-1] @ values)
            return (features @ weights - bonus).min(1).clip(0, 3 * tables.b_star), weights

        terminal = jnp.full(states, 2 * tables.b_star)
        weights = jax.lax.scan(layer, terminal, length=horizon, reverse=True)[1]

        def step(carry: tuple) -> tuple:
            h, state, (key, gram, costs, arrivals, paid) = carry
            key, draw = jax.random.split(key)
            pair = state, jnp.argmin(features[state] @ weights[h] - bonus[state])
            phi, cost = features[pair], tables.costs[pair]
            state = jnp.sum(tables.cdf[pair] <= jax.random.uniform(draw))
            sums = gram + jnp.outer(phi, phi), costs + phi * cost, arrivals.at[:, state].add(phi)
            return h + 1, state, (key, *sums, paid + cost)

        _, state, data = jax.lax.while_loop(
            lambda c: (c[0] < horizon) & (c[1] < states), step, (0, state, carry[2])
        )
        return done + (state == states), state % states, data

    data = key, jnp.eye(dim), jnp.zeros(dim), jnp.zeros((dim, states + 1)), jnp.zeros(())
    return jax.lax.while_loop(lambda c: c[0] < episodes, interval, (0, 0, data))[2][-1]
