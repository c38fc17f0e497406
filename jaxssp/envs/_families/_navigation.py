"""Navigation on the unit square: continuous states, and exactly linear."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxssp._core._arguments import integer
from jaxssp._core._identity import built_in
from jaxssp._core._numerics import matmul
from jaxssp._core._promotion import usual_promotion
from jaxssp._core._tree import pytree, static
from jaxssp._exact._solver import Solution
from jaxssp.envs._base import Canvas, Env
from jaxssp.envs._finite import exact
from jaxssp.envs._functions import LinearReference, from_functions
from jaxssp.envs._readers._factors import from_factors

_MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)], np.int32)  # Up, right, down and left.
_START = (0.1, 0.1)


@pytree
class _Square:
    costs: Any  # [d] θ: the cost of aiming at each cell. Cell (i, j) is number i·side + j.
    side: int = static()


@built_in
def _features(square: _Square, position: Any, xp: Any = jnp) -> Any:
    """[..., A, d] Bilinear weights, over the cells' centres, of the point one cell ahead."""
    side = square.side
    aim = xp.clip(position[..., None, :] * side - 0.5 + _MOVES, 0, side - 1)
    tents = xp.maximum(1 - xp.abs(aim[..., None] - xp.arange(side)), 0)
    return (tents[..., 0, :, None] * tents[..., 1, None, :]).reshape(*aim.shape[:-1], side**2)


@built_in
def _sample(square: _Square, key: Array, position: Array, action: Array) -> Array:
    draws = jax.random.uniform(key, (4,), jnp.float32)
    aim = position * square.side - 0.5 + jnp.asarray(_MOVES)[action]
    # Rounding at random draws a cell with exactly the bilinear weights.
    cell = jnp.clip(jnp.floor(aim + draws[:2]), 0, square.side - 1)
    return (cell + draws[2:]) / square.side


@built_in
def _cost(square: _Square, position: Array, action: Array) -> Array:
    return matmul(_features(square, position)[action], square.costs)


@built_in
def _is_goal(square: _Square, position: Any) -> Any:
    return (position >= 1 - 1 / square.side).all(axis=-1)


@built_in
def _reset(key: Array) -> Array:
    return jnp.array(_START)


def _quadrature(square: _Square, points: int) -> tuple[np.ndarray, Solution]:
    """w* and the constants, by the midpoint rule with `points`² nodes in each cell."""
    side = square.side
    axis = (np.arange(side * points) + 0.5) / (side * points)
    nodes = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    nodes = nodes[~_is_goal(square, nodes)]
    cells = np.floor(nodes * side).astype(int) @ [side, 1]
    mu = np.vstack([np.eye(side**2)[cells] / points**2, np.eye(side**2)[-1]])
    _, best = exact(from_factors(_features(square, nodes, np), square.costs, mu), "navigation")
    return square.costs + best.values @ mu[:-1], best


@usual_promotion
def navigation(side: int = 4) -> Env:
    """Cross the unit square from (0.1, 0.1) to its top right cell, around a costly middle.

    The square is cut into d = side² cells, each with the uniform distribution on it as its hub.
    An action aims one cell up, right, down or left. Its features are the bilinear weights of that
    point over the cells' centres, and it draws the next state from that mixture of hubs. Aiming
    at the middle costs 1, and at the rim 0.25.

    V* comes from quadrature. `reference.error` is the change in Q* when the nodes are halved, which
    is about three times the error, and is under 10⁻³.
    """
    side = integer("side", side, low=2, high=8)
    rim = np.isin(np.arange(side), [0, side - 1])
    square = _Square(np.where(rim[:, None] | rim, 0.25, 1.0).ravel(), side)
    points = 2 * (64 // side)
    weights, best = _quadrature(square, points)
    coarse, _ = _quadrature(square, points // 2)
    value = (_features(square, np.array(_START), np) @ weights).min()
    known = (jnp.asarray(x, float) for x in (value, weights, np.abs(weights - coarse).max()))
    square = _Square(jnp.asarray(square.costs, float), side)
    env = from_functions(
        features=Partial(_features, square),
        sample=Partial(_sample, square),
        cost=Partial(_cost, square),
        is_goal=Partial(_is_goal, square),
        reset=_reset,
        reference=LinearReference(*known),
        b_star=best.b_star,
        t_star=best.t_star,
        c_min=0.25,
    )
    return dataclasses.replace(env, _canvas=Canvas((0, 0), (1, 1), are_moves=True))  # type: ignore[type-var]
