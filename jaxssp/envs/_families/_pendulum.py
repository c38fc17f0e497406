"""A pendulum to swing up, with the constants of Gymnasium's Pendulum-v1."""

import math

import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._families._control import Basis, problem, within, wrapped

_TOP_SPEED, _SECONDS = 8.0, 0.05
_BOX = Canvas(
    (-math.pi, -_TOP_SPEED), (math.pi, _TOP_SPEED), ("angle", "velocity"), ("back", "rest", "forth")
)


@built_in
def _sample(key: Array, state: Array, action: Array) -> Array:
    angle, velocity = state
    torque = 2 * (action - 1)
    velocity += _SECONDS * (15 * jnp.sin(angle) + 3 * torque)
    velocity = jnp.clip(velocity, -_TOP_SPEED, _TOP_SPEED)
    return jnp.stack([wrapped(angle + _SECONDS * velocity), velocity])


@built_in
def _is_goal(state: Array) -> Array:
    return (jnp.abs(state[0]) < 0.2) & (jnp.abs(state[1]) < 1)


@built_in
def _reset(key: Array) -> Array:
    return jnp.array([math.pi - 0.05, 0]) + within(key, 0.05, 2)


def pendulum(features: Basis = "tiles", side: int | None = None, tilings: int | None = None) -> Env:
    """A hanging pendulum, too weak to rise at once, that must arrive at the top slowly.

    A state is (angle from the top, velocity), and the actions are torques of −2, 0 and 2. The goal
    is an angle within 0.2 at a speed under 1. Each step costs 1, and there is no time limit. The
    optimum is not known, so runs report the cost.

    Args:
        features: Each action copies the features of that name, as from `with_features`.
        side: The tiles, the bumps or the waves along each axis; by default, as there.
        tilings: Of the tiles; likewise.
    """
    return problem(_BOX, features, side, tilings, sample=_sample, is_goal=_is_goal, reset=_reset)
