"""The acrobot (Sutton 1996), with the constants of Gymnasium's Acrobot-v1."""

import math

import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._families._control import Basis, problem, within, wrapped

_HIGH = (math.pi, math.pi, 4 * math.pi, 9 * math.pi)  # Two angles, and their velocities.
_AXES = "upper angle", "lower angle", "upper velocity", "lower velocity"
_BOX = Canvas(tuple(-x for x in _HIGH), _HIGH, _AXES, ("back", "rest", "forth"))
_GRAVITY, _SECONDS = 9.8, 0.2


def _rates(state: Array, torque: Array) -> Array:
    """The state's derivative. Each link has mass, length and inertia 1, and its centre at half."""
    upper, lower, upper_speed, lower_speed = state
    sine, cosine = jnp.sin(lower), jnp.cos(lower)
    # The mass matrix is [[first, shared], [shared, second]].
    first, shared, second = 3.5 + cosine, 1.25 + cosine / 2, 1.25
    lower_weight = _GRAVITY / 2 * jnp.sin(upper + lower)
    upper_weight = 1.5 * _GRAVITY * jnp.sin(upper) + lower_weight
    on_upper = sine * lower_speed * (lower_speed / 2 + upper_speed) - upper_weight
    on_lower = torque - sine * upper_speed**2 / 2 - lower_weight
    determinant = first * second - shared**2
    upper_rate = (second * on_upper - shared * on_lower) / determinant
    lower_rate = (first * on_lower - shared * on_upper) / determinant
    return jnp.stack([upper_speed, lower_speed, upper_rate, lower_rate])


@built_in
def _sample(key: Array, state: Array, action: Array) -> Array:
    """One step of the classical Runge–Kutta method."""
    slopes = [_rates(state, action - 1)]
    for share in 0.5, 0.5, 1.0:
        slopes.append(_rates(state + share * _SECONDS * slopes[-1], action - 1))
    moved = state + _SECONDS / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    limits = jnp.array(_HIGH[2:])
    return jnp.concatenate([wrapped(moved[:2]), jnp.clip(moved[2:], -limits, limits)])


@built_in
def _is_goal(state: Array) -> Array:
    return -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1


@built_in
def _reset(key: Array) -> Array:
    return within(key, 0.1, 4)


def acrobot(features: Basis = "tiles", side: int | None = None, tilings: int | None = None) -> Env:
    """Two hanging links with a motor between them, whose tip must swing a link's length up.

    A state is the two angles and their velocities, and the actions are torques of −1, 0 and 1. Each
    step costs 1, and there is no time limit. The optimum is not known, so runs report the cost.

    Args:
        features: Each action copies the features of that name, as from `with_features`.
        side: The tiles, the bumps or the waves along each axis; by default, as there.
        tilings: Of the tiles; likewise.
    """
    return problem(_BOX, features, side, tilings, sample=_sample, is_goal=_is_goal, reset=_reset)
