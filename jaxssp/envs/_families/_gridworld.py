"""Gridworlds from text maps."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import real
from jaxssp._exact._model import Ends
from jaxssp.envs import _checks
from jaxssp.envs._finite import FiniteEnv, from_model
from jaxssp.envs._readers._maps import MAX_CELLS, Grid, cells_of, lines_of, require_symbols

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""Up, right, down and left, as (row, column)."""

_SLIP = 0.15
_ROOMS = """
S..#....
.5.#.##.
.5......
.5.#.#..
...#.#.G
"""


def gridworld(
    text: str = _ROOMS, *, slip: float = _SLIP, costs: Mapping[str, float] | None = None
) -> FiniteEnv:
    """A gridworld whose actions are up, right, down and left. Walls and edges block a move.

    States are the cells that are neither wall nor goal, in reading order.

    Args:
        text: The map. `S` is a start (drawn uniformly if there are several), `G` a goal, `#` a
            wall, and `.` or a space is floor. A step from a cell costs 1, or the cell's digit.
        slip: The chance that a move goes one of the other three ways instead.
        costs: The costs of other symbols, or of these, such as `{"~": 5.0, ".": 0.1}`.

    >>> import jaxssp
    >>> jaxssp.solve(gridworld("S3G", slip=0)).initial_value
    4.0
    """
    grid = moves_of(lines_of(text), slip=slip, costs=costs, required={"S": "start", "G": "goal"})
    states, (pairs, targets) = np.count_nonzero(~grid.goals), grid.rows.coords
    kept = pairs < 4 * states
    entries = grid.rows.data[kept], (pairs[kept], np.minimum(targets[kept], states))
    rows, starts = sparse.coo_array(entries, (4 * states, states + 1)), grid.starts[:states]
    precision = _checks.precision_of(grid.costs)
    model = _checks.checked_model(
        rows, grid.costs[:states], starts / starts.sum(), precision=precision
    )
    ends = Ends.of(grid.rows, grid.costs.ravel()[pairs], grid.goals)
    env = from_model(dataclasses.replace(model, ends=ends))
    return env._with_map(jnp.asarray(np.minimum(grid.numbers, states), jnp.int32))


def moves_of(
    lines: list[str],
    *,
    slip: float = _SLIP,
    costs: Mapping[str, float] | None = None,
    required: dict[str, str] | None = None,
) -> Grid:
    """The moves of a map that has the `required` symbols. A goal's cell is floor here."""
    slip = real("slip", slip, 0, 1)
    if not isinstance(costs, Mapping | None):
        raise TypeError(f'costs must map symbols to numbers, as in {{"." = 0.1}}, not {costs!r}')
    prices = {**dict.fromkeys("S. ", 1.0), **{str(digit): float(digit) for digit in range(10)}}
    for symbol, cost in (costs or {}).items():
        if not isinstance(symbol, str) or len(symbol) != 1 or symbol in "#G":
            raise ValueError(f"costs must name single symbols other than # and G, not {symbol!r}")
        prices[symbol] = real(f"the cost of {symbol!r}", cost)
    cells = cells_of(lines, [*"#G", *prices], "#", MAX_CELLS)
    require_symbols(cells, required or {})

    places = np.vstack([np.argwhere(~np.isin(cells, ["#", "G"])), np.argwhere(cells == "G")])
    states, symbols = len(places), cells[*places.T]
    numbers = np.full(cells.shape, -1)
    numbers[*places.T] = np.arange(states)
    ahead = places[:, None] + MOVES + 1
    landing = np.pad(numbers, 1, constant_values=-1)[ahead[..., 0], ahead[..., 1]]
    landing = np.where(landing < 0, np.arange(states)[:, None], landing)  # [S, directions]

    chances = np.where(np.eye(4, dtype=bool), 1 - slip, slip / 3)  # [actions, directions]
    entries = np.arange(4 * states).repeat(4), landing.repeat(4, axis=0).ravel()
    rows = sparse.coo_array((np.tile(chances.ravel(), states), entries), (4 * states, states))
    paid = np.array([prices.get(symbol, prices["."]) for symbol in symbols])
    return Grid(numbers, rows, paid[:, None].repeat(4, axis=1), symbols == "S", symbols == "G")


def grid_3x4() -> FiniteEnv:
    """The 3×4 grid of the SSP literature: corner to corner, unit costs, and moves that slip 15%."""
    return gridworld("S...\n....\n...G", slip=0.15)
