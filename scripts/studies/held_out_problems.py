"""Problems on which no agent was tuned. They were fixed before any of them had been run."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxssp import envs

Features = Callable[[Array], Array] | str

_COMPASS = (0, 1), (1, 0), (0, -1), (-1, 0)
_SQUARE = (0, 0), (1, 1)
_PLANE_AND_SPEEDS = (-1, -1, -0.5, -0.5), (1, 1, 0.5, 0.5)


def windy_maze(features: Features) -> envs.Env:
    """An S-shaped walk through the unit square, from its lower left corner to its upper right. The
    first wall is open at the right and the second at the left, so the value jumps across each. A
    step of 0.04 costs 1, and one into a wall goes nowhere. Between the walls there is a headwind.
    """

    def sample(key: Array, state: Array, action: Array) -> Array:
        is_between = (state[1] > 0.36) & (state[1] < 0.64)
        wind = jnp.array([0.015, 0]) * is_between + 0.01 * jax.random.normal(key, (2,))
        moved = jnp.clip(state + 0.04 * jnp.array(_COMPASS)[action] + wind, 0, 1)
        low, high = jnp.minimum(state[1], moved[1]), jnp.maximum(state[1], moved[1])
        hits_first = (low < 0.36) & (high > 0.30) & (moved[0] < 0.75)
        hits_second = (low < 0.70) & (high > 0.64) & (moved[0] > 0.25)
        return jnp.where(hits_first | hits_second, state, moved)

    return envs.from_functions(
        features=features,
        sample=sample,
        cost=lambda state, action: jnp.ones(()),
        is_goal=lambda state: (state > 0.88).all(),
        reset=lambda key: jax.random.uniform(key, (2,), minval=0.05, maxval=0.15),
        num_actions=4,
    )


def docking(features: Features) -> envs.Env:
    """A point mass that must arrive within 0.2 of the origin, at a speed under 0.15. A state is its
    position and its velocity in the plane. Coasting costs 0.2 a step, and firing one of the four
    thrusters costs 1. There is no friction, but the edge of the square stops the motion into it.
    """

    def sample(key: Array, state: Array, action: Array) -> Array:
        thrust = 0.05 * jnp.array([*_COMPASS, (0, 0)])[action]
        velocity = jnp.clip(state[2:] + thrust + 0.003 * jax.random.normal(key, (2,)), -0.5, 0.5)
        position = state[:2] + 0.1 * velocity
        velocity = jnp.where(jnp.abs(position) > 1, 0, velocity)
        return jnp.concatenate([jnp.clip(position, -1, 1), velocity])

    def reset(key: Array) -> Array:
        position = jnp.array([-0.7, 0.6]) + jax.random.uniform(key, (2,), minval=-0.1, maxval=0.1)
        return jnp.concatenate([position, jnp.zeros(2)])

    return envs.from_functions(
        features=features,
        sample=sample,
        cost=lambda state, action: jnp.where(action == 4, 0.2, 1.0),
        is_goal=lambda s: (jnp.linalg.norm(s[:2]) < 0.2) & (jnp.linalg.norm(s[2:]) < 0.15),
        reset=reset,
        num_actions=5,
    )


def thin_ice(features: Features) -> envs.Env:
    """A walk along the lower edge of the unit square, across a frozen lake or around it. A step of
    0.03 costs 1, and its noise is as large as it is. On the ice, each step has a chance of 0.1 to
    break through, which leads back to the start. So the shortcut pays only with luck.
    """
    start = jnp.array([0.05, 0.1])

    def sample(key: Array, state: Array, action: Array) -> Array:
        gust, crack = jax.random.split(key)
        moved = state + 0.03 * (jnp.array(_COMPASS)[action] + jax.random.normal(gust, (2,)))
        is_on_ice = (jnp.abs(state[0] - 0.5) < 0.25) & (state[1] < 0.5)
        breaks = is_on_ice & jax.random.bernoulli(crack, 0.1)
        return jnp.where(breaks, start, jnp.clip(moved, 0, 1))

    return envs.from_functions(
        features=features,
        sample=sample,
        cost=lambda state, action: jnp.ones(()),
        is_goal=lambda state: (state[0] > 0.9) & (state[1] < 0.2),
        reset=lambda key: start,
        num_actions=4,
    )


def three_tanks(features: Features) -> envs.Env:
    """Three leaking tanks in a row, of which the last must be filled to 0.7. A state is the three
    levels, and the speeds of the pumps that feed each tank from the one before. An action drives
    one pump or none, and the others run down. A step costs 0.5, plus 0.5 to drive a pump, plus 2
    for each pump that runs on an empty tank, in proportion to its speed.
    """

    def supply(state: Array) -> Array:
        return jnp.append(1.0, state[:2])

    def sample(key: Array, state: Array, action: Array) -> Array:
        speeds = 0.8 * state[3:] + 0.2 * (jnp.arange(3) == action)
        inflow = jnp.minimum(0.08 * speeds, supply(state))
        leak = 0.02 * state[:3] * jax.random.uniform(key, (3,))
        levels = state[:3] + inflow - jnp.append(inflow[1:], 0) - leak
        return jnp.concatenate([jnp.clip(levels, 0, 1), speeds])

    def cost(state: Array, action: Array) -> Array:
        return 0.5 + 0.5 * (action < 3) + 2 * jnp.sum(state[3:] * (supply(state) < 0.05))

    return envs.from_functions(
        features=features,
        sample=sample,
        cost=cost,
        is_goal=lambda state: state[2] > 0.7,
        reset=lambda key: jnp.zeros(6),
        num_actions=4,
    )


def tiled_racetrack() -> envs.Env:
    """The built-in racetrack, seen through tiles over each car's position and velocity. It has nine
    actions, and a crash leads back to the start. Its optimum is known, so runs report regret too.
    """
    env = envs.racetrack()
    assert env._track is not None
    features = envs.tile_coding(np.asarray(env._track.cars), 8, 8, dense=False)
    tiled: envs.Env = envs.with_features(env, features)
    return tiled


PROBLEMS: dict[str, Callable[[], envs.Env]] = {
    "windy maze, tiles": lambda: windy_maze(envs.tile_features(*_SQUARE, 8, tilings=8)),
    "windy maze, Fourier": lambda: windy_maze(envs.fourier_features(*_SQUARE, 9)),
    "docking, tiles": lambda: docking(envs.tile_features(*_PLANE_AND_SPEEDS, 8, tilings=8)),
    "docking, random": lambda: docking(envs.random_features(*_PLANE_AND_SPEEDS)),
    "thin ice, tiles": lambda: thin_ice(envs.tile_features(*_SQUARE, 8, tilings=8)),
    "thin ice, radial": lambda: thin_ice(envs.radial_features(*_SQUARE, 10)),
    "three tanks, Fourier": lambda: three_tanks(
        envs.fourier_features([0] * 6, [1] * 6, coupling=2)
    ),
    "racetrack, tiles": tiled_racetrack,
}
