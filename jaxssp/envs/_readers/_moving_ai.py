"""The grid maps of Moving AI's pathfinding benchmarks (Sturtevant 2012)."""

import dataclasses
import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import integer, real
from jaxssp._exact._names import Names
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers._arrays import model_of
from jaxssp.envs._readers._maps import Grid, as_cells, sized_rows

MAX_CELLS = 2**22
_MOVES = {  # As (x, y), with y downward.
    "up": (0, -1),
    "right": (1, 0),
    "down": (0, 1),
    "left": (-1, 0),
    "up-right": (1, -1),
    "down-right": (1, 1),
    "down-left": (-1, 1),
    "up-left": (-1, -1),
}
_GROUND, _WATER, _BLOCKED = ".GS", "W", "@OT"


def has_header(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip()), "")
    return re.match(r"\s*(type|height|width)\s", first, re.IGNORECASE) is not None


def _cells(lines: list[str]) -> np.ndarray:
    header: dict[str, str] = {}
    for number, line in enumerate(lines, start=1):
        if (words := line.lower().split()) == ["map"]:
            break
        if words and not re.fullmatch(r"type octile|(height|width) [0-9]{1,9}", " ".join(words)):
            raise ValueError(
                f"line {number} must be 'type octile', 'height N', 'width N' or 'map', "
                f"not {line[:40]!r}"
            )
        if words and header.setdefault(*words) != words[1]:
            raise ValueError(f"line {number} gives {words[0]} a second value")
    if words != ["map"] or not {"height", "width"} <= header.keys():
        raise ValueError(f"the header lacks its height, its width or 'map' by line {number}")
    width, height = int(header["width"]), int(header["height"])
    rows = sized_rows(lines[number:], width, height, MAX_CELLS, number + 1, is_trimmed=False)
    return as_cells(rows, _GROUND + _WATER + _BLOCKED, MAX_CELLS, number + 1)


def _state_at(name: str, point: Any, numbers: np.ndarray) -> int:
    if not isinstance(point, list | tuple | np.ndarray) or np.shape(point) != (2,):
        raise ValueError(
            f"a Moving AI map needs {name}=(x, y), not {point!r}. In an experiment, where a list "
            f"is a grid, write {name} = [[x, y]]"
        )
    x, y = (
        integer(f"the {axis} of {name}", value, 0, size - 1)
        for axis, value, size in zip("xy", point, numbers.shape[::-1], strict=True)
    )
    if numbers[y, x] < 0:
        raise ValueError(f"{name}=({x}, {y}) is blocked; x is the column and y the row, from 0")
    return int(numbers[y, x])


def read(
    lines: list[str], *, initial: Any = None, goal: Any = None, slip: float = 0.0
) -> FiniteEnv:
    """Build the problem from the lines of a Moving AI map. `load` describes the options."""
    grid = moves_of(lines, slip=slip)
    numbers, states = grid.numbers, len(grid.costs)
    start, end = _state_at("initial", initial, numbers), _state_at("goal", goal, numbers)
    is_goal, precision = np.arange(states) == end, _checks.precision_of(grid.costs)
    model = model_of(grid.rows, grid.costs, None, is_goal, start, precision)
    env = from_model(dataclasses.replace(model, names=grid.names))
    return env._with_map(jnp.asarray(np.where(numbers == end, states, numbers), jnp.int32))


def moves_of(lines: list[str], *, slip: float = 0.0) -> Grid:
    """The moves between the cells that are not blocked. None joins ground and water."""
    slip, cells = real("slip", slip, 0, 1), _cells(lines)
    terrain = np.isin(cells, list(_GROUND)) + 2 * (cells == _WATER)
    numbers = np.where(terrain > 0, np.cumsum(terrain > 0).reshape(cells.shape) - 1, -1)
    y, x = (axis[:, None] + 1 for axis in np.nonzero(terrain))
    states = len(x)
    (dx, dy) = np.array(list(_MOVES.values())).T
    terrain = np.pad(terrain, 1)
    _checks.require_size("the table of next states", states, 8, 8 if slip else 1)
    passed = terrain[y + dy, x + dx], terrain[y + dy, x], terrain[y, x + dx]
    is_open = (np.array(passed) == terrain[y, x]).all(axis=0)
    landing = np.where(is_open, np.pad(numbers, 1)[y + dy, x + dx], np.arange(states)[:, None])

    chances = np.where(np.eye(8, dtype=bool), 1 - slip, slip / 7)  # [actions, directions]
    state, action, direction = np.nonzero(is_open[..., None] & (chances > 0))
    places = 8 * state + action, landing[state, direction]
    rows = sparse.coo_array((chances[action, direction], places), (8 * states, states))
    costs = np.broadcast_to(np.hypot(dx, dy), (states, 8))
    labels = [f"({i}, {j})" for i, j in (np.hstack([x, y]) - 1).tolist()]
    names = Names.of(labels, list(_MOVES), np.broadcast_to(np.arange(8), (states, 8)))
    unmarked = np.zeros(states, bool)
    return Grid(numbers, rows, costs, unmarked, unmarked, names)
