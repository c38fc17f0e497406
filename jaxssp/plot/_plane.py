"""A plane through a problem's states, as an image."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxssp._core._arguments import integer, is_typed_key
from jaxssp._core._stored import by_name
from jaxssp._rollout._result import Result
from jaxssp.envs import Env, FiniteEnv
from jaxssp.envs._base import Canvas, wander
from jaxssp.envs._features._boxes import without_keys
from jaxssp.envs._functions import FunctionEnv
from jaxssp.envs._goals._problem import GoalEnv

_ARROWS_A_SIDE, _PIXELS_A_SIDE = 24, 64
_MAX_PIXELS = 2**22


@dataclasses.dataclass(frozen=True)
class Plane:
    """A problem's states, laid out as an image whose first row is on top."""

    shown: np.ndarray  # [rows, columns] bool: neither a wall nor the goal.
    goal: np.ndarray  # [rows, columns] bool
    states: Any  # [shown cells] The state at each, in reading order.
    locate: Callable[[Any], np.ndarray]  # Maps states to flat indices in the image.
    are_moves: bool  # The actions are up, right, down and left.
    canvas: Canvas | None = None  # The axes, unless they are rows and columns.


def plane_of(
    env: Env,
    where: Any,
    result: Result | None,
    plane: Any = None,
    through: Any = None,
    goal: Any = None,
) -> Plane:
    """Lay out the states of `env`. The other arguments are as for `plot.values`."""
    if env.batch_shape:
        raise ValueError("a picture needs one problem, not a stack")
    if isinstance(env, GoalEnv):
        return _for_goal(env, plane_of(env.base, where, None, plane, through), goal)
    if goal is not None:
        raise ValueError("goal= is for a problem from envs.with_goals")
    if not isinstance(env, FiniteEnv):
        return _of_points(env, where, result, plane, through)
    if where is not None:
        return _of_cells(env, _cells(env, where), False)
    if env.cells is not None and plane is None and through is None:
        return _of_cells(env, np.asarray(env.cells), env.num_actions == 4)
    if env.coordinates is None:
        raise TypeError(
            "only a gridworld or a racetrack has a map of its own: pass where=, each state's row "
            "and column"
        )
    return _of_cells(env, _cut(env, env.coordinates, plane, through), False)


def _for_goal(env: GoalEnv, image: Plane, goal: Any) -> Plane:
    """The plane through the moves of `env`, with `goal` marked on it and put in its states."""

    def locate(states: Any) -> np.ndarray:
        return image.locate(states["state"])

    if goal is None:
        return dataclasses.replace(image, locate=locate)
    goal = env._checked_goal(goal)
    states = jax.vmap(lambda state: {"state": state, "goal": goal})(image.states)
    is_reached, at_goal = np.asarray(jax.vmap(env.space.is_reached)(states)), image.goal.copy()
    at_goal[image.shown] = is_reached
    states, shown = jax.tree.map(lambda x: x[~is_reached], states), image.shown & ~at_goal
    return dataclasses.replace(image, shown=shown, goal=at_goal, states=states, locate=locate)


def _axes_and_point(plane: Any, through: Any, default: Any) -> tuple[list[int], np.ndarray]:
    """Check and return the two coordinates that vary, and the point [n] that fixes the others."""
    size = len(default)
    if size < 2:
        raise TypeError(f"a picture needs states of two numbers or more, and these have {size}")
    plane = (0, 1) if plane is None else plane
    if np.shape(plane) != (2,) or plane[0] == plane[1]:
        raise ValueError(f"plane must be the numbers of two different coordinates, not {plane!r}")
    point = np.asarray(default if through is None else _numbers(through)[0], float)
    if point.shape != (size,) or not np.isfinite(point).all():
        raise ValueError(f"through must be a point of {size} finite coordinates, not {through!r}")
    return [integer("a coordinate of plane", axis, 0, size - 1) for axis in plane], point


def _cut(env: FiniteEnv, coordinates: np.ndarray, plane: Any, through: Any) -> np.ndarray:
    """[rows, columns] The state at each cell of a plane through integer coordinates, or −1."""
    varied, point = _axes_and_point(plane, through, coordinates[int(env.reset(jax.random.key(0)))])
    is_in = np.delete(coordinates == point, varied, axis=1).all(axis=1)
    if not is_in.any():
        raise ValueError(f"no state lies in that plane through {point.tolist()}")
    places = coordinates[:, varied] - coordinates[:, varied].min(axis=0)
    cells = np.full(places.max(axis=0) + 1, -1)
    cells[*places[is_in].T] = np.flatnonzero(is_in)
    return cells


def _cells(env: FiniteEnv, places: Any) -> np.ndarray:
    places = np.asarray(places)
    if places.shape != (env.num_states, 2) or places.dtype.kind not in "iu" or places.min() < 0:
        raise ValueError(f"where must be [{env.num_states}, 2] whole rows and columns, from 0")
    shape = places.max(axis=0) + 1
    if shape.prod(dtype=float) > _MAX_PIXELS or len(np.unique(places, axis=0)) < len(places):
        raise ValueError(f"where must give each state its own cell, of at most {_MAX_PIXELS:,}")
    cells = np.full(shape, -1)
    cells[*places.T] = np.arange(env.num_states)
    return cells


def _of_cells(env: FiniteEnv, cells: np.ndarray, are_moves: bool) -> Plane:
    goal = cells == env.num_states
    shown = (cells >= 0) & ~goal
    pixels = np.full(env.num_states, -1)
    pixels[cells[shown]] = np.flatnonzero(shown)

    def locate(states: Any) -> np.ndarray:
        return (found := pixels.take(states))[found >= 0]

    return Plane(shown, goal, cells[shown], locate, are_moves)


def _of_points(env: Env, corners: Any, result: Result | None, plane: Any, through: Any) -> Plane:
    start = env.reset(jax.random.key(0))
    first, unravel = _numbers(env._seen(start))
    varied, fixed = _axes_and_point(plane, through, first)

    def points_of(states: Any) -> np.ndarray:
        points = jax.vmap(lambda s: _numbers(env._seen(s))[0])(_in_classes_of(start, states))
        return np.asarray(points)[:, varied]

    def state_at(point: jax.Array) -> Any:
        whole = jnp.asarray(fixed, first.dtype).at[np.array(varied)].set(point)
        return env._with_seen(start, unravel(whole))

    canvas = env._canvas and _along(env._canvas, varied)
    if corners is None and canvas is None:
        steps = result and result.trajectory
        seen = points_of(taken(steps, "state") if steps else wander(env)[0])
        margin = 0.02 * np.ptp(seen, axis=0) + (np.ptp(seen, axis=0) == 0)
        corners = seen.min(axis=0) - margin, seen.max(axis=0) + margin
    if corners is not None:
        corners = np.asarray(corners, float)
        if corners.shape != (2, 2) or not (corners[0] < corners[1]).all():
            raise ValueError("where must be the corners (low, high), with two numbers each")
        low, high = map(tuple, corners)
        canvas = dataclasses.replace(canvas or Canvas(low, high), low=low, high=high)
    assert canvas is not None
    if canvas.axes is None and varied != list(range(first.size)):
        canvas = dataclasses.replace(canvas, axes=tuple(f"coordinate {axis}" for axis in varied))
    size = _ARROWS_A_SIDE if canvas.are_moves else _PIXELS_A_SIDE
    origin = np.array(canvas.low)
    span = np.subtract(canvas.high, canvas.low)
    centres = (np.arange(size) + 0.5) / size
    points = origin + span * np.stack(np.meshgrid(centres, centres[::-1]), axis=-1)
    if first.dtype.kind != "f":
        points = points.round()
    states = jax.vmap(state_at)(points.reshape(-1, 2).astype(first.dtype))
    goal = np.zeros(size**2, bool)
    if isinstance(env, FunctionEnv):
        goal = np.asarray(jax.vmap(env._is_goal)(states), bool)

    def locate(states: Any) -> np.ndarray:
        places = (points_of(states) - origin) / span
        inside = places[((places > -1e-6) & (places < 1 + 1e-6)).all(axis=1)]
        column, row = np.clip(inside * size, 0, size - 1).astype(int).T
        return (size - 1 - row) * size + column

    states = jax.tree.map(lambda x: x[~goal], states)
    image = goal.reshape(size, size)
    return Plane(~image, image, states, locate, canvas.are_moves, canvas)


def _numbers(state: Any) -> tuple[jax.Array, Callable[[jax.Array], Any]]:
    """Flatten a state, without its random keys, to a vector. Also returns the inverse function."""
    vector, unravel = ravel_pytree(without_keys(state))

    def with_keys(point: jax.Array) -> Any:
        return jax.tree.map(lambda old, new: old if new is None else new, state, unravel(point))

    return vector, with_keys


def _in_classes_of(start: Any, states: Any) -> Any:
    """Rebuild a batch of `states` with the pytree structure of `start`.

    States loaded from a file are dictionaries, whose leaves are in another order and whose random
    keys are raw integers.
    """
    arrays, names = by_name(states), by_name(start)
    if arrays.keys() != names.keys():
        raise ValueError("the states of this trajectory are not those of this problem")
    blanks, structure = jax.tree.flatten(start)
    leaves = [
        jax.random.wrap_key_data(arrays[name], impl=jax.random.key_impl(blank))
        if is_typed_key(blank)
        else arrays[name]
        for name, blank in zip(names, blanks, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)


def _along(canvas: Canvas, varied: list[int]) -> Canvas:
    """Restrict a canvas to the coordinates `varied`. Actions stay arrows only for [0, 1]."""
    low, high = (tuple(corner[axis] for axis in varied) for corner in (canvas.low, canvas.high))
    names = canvas.axes and tuple(canvas.axes[axis] for axis in varied)
    return Canvas(low, high, names, canvas.actions, canvas.are_moves and varied == [0, 1])


def taken(steps: Any, field: str) -> Any:
    """Return one field of a trajectory, at its valid steps only."""
    if steps is None:
        raise ValueError("this result has no trajectory: run with record=Record(steps=...)")
    valid = np.asarray(steps.valid)
    return jax.tree.map(
        lambda x: (x if is_typed_key(x) else np.asarray(x))[valid], getattr(steps, field)
    )
