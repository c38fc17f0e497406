"""The mountain car (Moore 1990), with the constants of Gymnasium's MountainCar-v0."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._families._control import Basis, problem

LOW, HIGH = (-1.2, -0.07), (0.6, 0.07)  # Position and velocity.
_FORCE, _GRAVITY, _FLAG = 0.001, 0.0025, 0.5
_CANVAS = Canvas(LOW, HIGH, ("position", "velocity"), ("left", "coast", "right"))


@built_in
def _sample(key: Array, state: Array, action: Array) -> Array:
    position, velocity = state
    velocity += (action - 1) * _FORCE - _GRAVITY * jnp.cos(3 * position)
    velocity = jnp.clip(velocity, LOW[1], HIGH[1])
    position = jnp.clip(position + velocity, LOW[0], HIGH[0])
    return jnp.stack([position, jnp.where((position <= LOW[0]) & (velocity < 0), 0, velocity)])


@built_in
def _is_goal(state: Array) -> Array:
    return (state[0] >= _FLAG) & (state[1] >= 0)


@built_in
def _reset(key: Array) -> Array:
    return jnp.stack([-0.6 + 0.2 * jax.random.uniform(key, dtype=jnp.float32).astype(float), 0])


def mountain_car(
    features: Basis = "radial", side: int | None = None, tilings: int | None = None
) -> Env:
    """A car too weak to climb to the flag, which must swing to and fro. Each step costs 1.

    A state is (position, velocity), and the actions push left, coast and push right. There is no
    time limit. The problem is not linear, and its optimum is not known, so runs report the cost.

    Args:
        features: Each action copies the features of that name, as from `with_features`.
        side: The tiles, the bumps or the waves along each axis; by default, as there.
        tilings: Of the tiles; likewise.
    """
    return problem(_CANVAS, features, side, tilings, sample=_sample, is_goal=_is_goal, reset=_reset)
