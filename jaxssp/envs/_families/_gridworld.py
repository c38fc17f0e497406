"""Gridworlds from text maps."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import real
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers._arrays import from_arrays
from jaxssp.envs._readers._maps import MAX_CELLS, cells_of, lines_of, require_symbols

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""Up, right, down and left, as (row, column)."""

_ROOMS = """
S..#....
.5.#.##.
.5......
.5.#.#..
...#.#.G
"""


def gridworld(
    text: str = _ROOMS, *, slip: float = 0.15, costs: Mapping[str, float] | None = None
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
    slip = real("slip", slip, 0, 1)
    if not isinstance(costs, Mapping | None):
        raise TypeError(f'costs must map symbols to numbers, as in {{"." = 0.1}}, not {costs!r}')
    prices = {**dict.fromkeys("S. ", 1.0), **{str(digit): float(digit) for digit in range(10)}}
    for symbol, cost in (costs or {}).items():
        if not isinstance(symbol, str) or len(symbol) != 1 or symbol in "#G":
            raise ValueError(f"costs must name single symbols other than # and G, not {symbol!r}")
        prices[symbol] = real(f"the cost of {symbol!r}", cost)
    cells = cells_of(lines_of(text), [*"#G", *prices], "#", MAX_CELLS)
    require_symbols(cells, {"S": "start", "G": "goal"})

    floor = ~np.isin(cells, ["#", "G"])
    places = np.argwhere(floor)
    states = len(places)
    numbers = np.where(cells == "G", states, -1)
    numbers[floor] = np.arange(states)
    ahead = places[:, None] + MOVES + 1
    landing = np.pad(numbers, 1, constant_values=-1)[ahead[..., 0], ahead[..., 1]]
    landing = np.where(landing < 0, np.arange(states)[:, None], landing)  # [S, directions]

    chances = np.where(np.eye(4, dtype=bool), 1 - slip, slip / 3)  # [actions, directions]
    entries = np.arange(4 * states).repeat(4), landing.repeat(4, axis=0).ravel()
    rows = sparse.coo_array((np.tile(chances.ravel(), states), entries), (4 * states, states + 1))
    paid = np.array([prices[symbol] for symbol in cells[floor]])
    starts = cells[floor] == "S"
    env = from_arrays(rows, paid, starts / starts.sum())
    return env._with_map(jnp.asarray(numbers, jnp.int32))


def grid_3x4() -> FiniteEnv:
    """The 3×4 grid of the SSP literature: corner to corner, unit costs, and moves that slip 15%."""
    return gridworld("S...\n....\n...G", slip=0.15)
