"""Problems that need exploring. The defaults were not chosen on the last three."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp import envs

FARE, CHANCE = 13.0, 0.1


def one_hot(table: envs.FiniteEnv) -> envs.Env:
    """The problem with a feature for each state."""
    return envs.with_features(table, np.eye(table.num_states))


def rotated(table: envs.FiniteEnv) -> envs.Env:
    """The same after a random rotation, which makes the features dense and keeps them exact."""
    draws = np.random.default_rng(0).normal(size=(table.num_states, table.num_states))
    return envs.with_features(table, np.linalg.qr(draws)[0])


def far() -> envs.FiniteEnv:
    return envs.lottery(stops=1, distance=40, fare=12)


def ferry() -> envs.Env:
    """The bus's choice, at a uniform point of a square that is seen through tiles."""

    def is_taxi(action: Array) -> Array:
        return action == 0

    def sample(key: Array, state: Array, action: Array) -> Array:
        return state.at[2].set(is_taxi(action) | (jax.random.uniform(key) < CHANCE))

    return envs.from_functions(
        features=envs.tile_features([0, 0], [1, 1], 8, tilings=8).of(lambda state: state[:2]),
        num_actions=2,
        sample=sample,
        cost=lambda state, action: jnp.where(is_taxi(action), FARE, 1.0),
        is_goal=lambda state: state[2] > 0,
        reset=lambda key: jax.random.uniform(key, (3,)).at[2].set(0),
    )


def harbour() -> envs.Env:
    """From any of 20 × 20 quays, a sure boat costs 12. Hailing one of three others costs 1, and
    works with a chance that falls from 0.2 to 0.02 with the distance from its own mooring.
    """
    quays = np.indices((20, 20)).reshape(2, -1).T
    moorings, states = np.array([(3, 4), (15, 6), (8, 16)]), np.arange(len(quays))
    squares = ((quays[:, None] - moorings) ** 2).sum(axis=-1)
    chances = np.column_stack([0.02 + 0.18 * np.exp(-squares / 50), np.ones(len(quays))])
    moves = np.zeros((len(quays), 4, len(quays) + 1))
    moves[states, :, states], moves[:, :, -1] = 1 - chances, chances
    costs, anywhere = np.tile([1, 1, 1, 12], (len(quays), 1)), np.full(len(quays), 1 / len(quays))
    table = envs.from_arrays(moves, costs, anywhere, layout="SAS")
    return envs.with_features(table, envs.tile_coding(quays, 5, 4))


def river() -> envs.Env:
    """A stroke costs 1, and gains one of 12 lengths with chance 0.4 or loses one with 0.1. To rest
    or drift back costs 0.2, and to give up 50. Costs are exponential, and features are 20 bumps.
    """
    moves, states = np.zeros((12, 4, 13)), np.arange(12)
    for shift, chance in (1, 0.4), (0, 0.5), (-1, 0.1):
        moves[states, 2, np.maximum(states + shift, 0)] += chance
    moves[states, 0, np.maximum(states - 1, 0)] = moves[states, 1, states] = moves[:, 3, -1] = 1
    table = envs.from_arrays(moves, np.tile([0.2, 0.2, 1, 50], (12, 1)), layout="SAS")
    bumps = jax.vmap(envs.radial_features(0, 11, 20))(states)
    return envs.with_cost_noise(envs.with_features(table, np.asarray(bumps)), "exponential")


def lock() -> envs.Env:
    """Each of 20 levels has four keys, at 0.1 a try. The right one leads on with chance 0.95, and
    all else leads back to the start. A locksmith ends the episode for 8.
    """
    moves, levels = np.zeros((20, 5, 21)), np.arange(20)
    right = np.random.default_rng(0).integers(4, size=20)
    moves[:, :4, 0] = moves[:, 4, -1] = 1
    moves[levels, right, 0], moves[levels, right, levels + 1] = 0.05, 0.95
    return one_hot(envs.from_arrays(moves, np.tile([0.1] * 4 + [8], (20, 1)), layout="SAS"))


TUNED: dict[str, Callable[[], envs.Env]] = {
    "bus": lambda: one_hot(envs.lottery()),
    "far": lambda: one_hot(far()),
    "sea": lambda: one_hot(envs.deep_sea()),
    "ferry": ferry,
}
HELD_OUT: dict[str, Callable[[], envs.Env]] = {"harbour": harbour, "river": river, "lock": lock}
