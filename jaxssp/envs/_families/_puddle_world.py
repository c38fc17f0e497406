"""The puddle world (Sutton 1996), from one start."""

import jax.numpy as jnp
from jax import Array

from jaxssp._core._identity import built_in
from jaxssp._core._numerics import normal
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._families._control import Basis, problem

_BOX = Canvas((0.0, 0.0), (1.0, 1.0), ("x", "y"), ("up", "right", "down", "left"), are_moves=True)
_MOVES = (0, 1), (1, 0), (0, -1), (-1, 0)
_STRIDE, _NOISE = 0.05, 0.01
_PUDDLES = ((0.1, 0.75), (0.45, 0.75)), ((0.45, 0.4), (0.45, 0.8))  # Lines along the axes.
_RADIUS, _PRICE_OF_DEPTH = 0.1, 400


@built_in
def _sample(key: Array, state: Array, action: Array) -> Array:
    return jnp.clip(state + _STRIDE * jnp.array(_MOVES)[action] + _NOISE * normal(key, 2), 0, 1)


@built_in
def _cost(state: Array, action: Array) -> Array:
    ends = jnp.array(_PUDDLES)
    distances = jnp.linalg.norm(state - jnp.clip(state, ends[:, 0], ends[:, 1]), axis=1)
    return 1 + _PRICE_OF_DEPTH * jnp.maximum(_RADIUS - distances, 0).sum()


@built_in
def _is_goal(state: Array) -> Array:
    return state[0] + state[1] >= 1.9


@built_in
def _reset(key: Array) -> Array:
    return jnp.array([0.25, 0.6])


def puddle_world(
    features: Basis = "tiles", side: int | None = None, tilings: int | None = None
) -> Env:
    """A walk to the far corner of the unit square, around two puddles that lie in the way.

    A state is (x, y), and the actions move up, right, down and left by 0.05, with noise. A step
    costs 1, plus 400 times the depth of its starting point in each puddle. The optimum is not
    known, so runs report the cost.

    Args:
        features: Each action copies the features of that name, as from `with_features`.
        side: The tiles, the bumps or the waves along each axis; by default, as there.
        tilings: Of the tiles; likewise.
    """
    return problem(
        _BOX, features, side, tilings, sample=_sample, cost=_cost, is_goal=_is_goal, reset=_reset
    )
