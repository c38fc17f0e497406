"""The racetrack problem (Barto, Bradtke and Singh 1995), by the rules of ZMDP."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxssp._core._arguments import real
from jaxssp.envs._finite import FiniteEnv, Track
from jaxssp.envs._readers._arrays import from_arrays
from jaxssp.envs._readers._maps import cells_of, lines_of, require_symbols

MAX_CELLS = 10_000
MAX_STATES = 500_000
_ACCELERATIONS = list(itertools.product((-1, 0, 1), repeat=2))
_HAIRPIN = """
@@@@@@@@@@@@
@s       @@@
@s        @@
@@@@@@@    @
@@@@@@@    @
@f        @@
@f       @@@
@@@@@@@@@@@@
"""

_Car = tuple[int, int, int, int]  # Row, column, and the velocity along each.


def racetrack(text: str = _HAIRPIN, *, error_probability: float = 0.1) -> FiniteEnv:
    """A car that must cross the finish in as few steps as it can.

    A state is a position and a velocity; only reachable ones are kept, with the starts first. Each
    of nine actions changes each component of the velocity by −1, 0 or 1, and then the car moves.
    The first finish cell on its path ends the episode, and the first wall puts it at rest on a
    random start cell.

    Args:
        text: The map: `@` is a wall, `s` a start, `f` the finish, and `.` or a space is track.
        error_probability: The chance that an acceleration has no effect.
    """
    return from_cells(cells_of(lines_of(text), "@sf. ", "@", MAX_CELLS), error_probability)


def from_cells(cells: np.ndarray, error_probability: float) -> FiniteEnv:
    """`racetrack`, from [rows, columns] characters. All but `@`, `s` and `f` are track."""
    error = real("error_probability", error_probability, 0, 1)
    require_symbols(cells, {"s": "start", "f": "finish"})
    cells = np.where(np.isin(cells, list("@sf")), cells, " ")
    track = {place: str(symbol) for place, symbol in np.ndenumerate(cells)}
    cars: list[_Car] = [(*place, 0, 0) for place, symbol in track.items() if symbol == "s"]  # type: ignore[misc]
    numbers = {car: number for number, car in enumerate(cars)}
    restart = [(number, 1 / len(cars)) for number in range(len(cars))]

    @functools.cache
    def drive(row: int, column: int, down: int, right: int) -> list[tuple[int, float]]:
        """The outcomes of a move at that velocity, as (state, probability). The goal is −1."""
        for i, j in crossed_cells(down, right):
            symbol = track.get((row + i, column + j), "@")
            if symbol in "f@":
                return [(-1, 1.0)] if symbol == "f" else restart
        car = row + down, column + right, down, right
        if car not in numbers:
            numbers[car] = len(cars)
            cars.append(car)
        return [(numbers[car], 1.0)]

    entries: list[tuple[int, int, float]] = []
    for state, (row, column, down, right) in enumerate(cars):  # The list grows as it is read.
        if len(cars) > MAX_STATES or len(entries) > 32 * MAX_STATES:
            raise ValueError(f"the track is too open: the limit is {MAX_STATES:,} states")
        for action, (i, j) in enumerate(_ACCELERATIONS):
            for velocity, chance in ((down + i, right + j), 1 - error), ((down, right), error):
                outcomes = drive(row, column, *velocity)
                entries += [(9 * state + action, target, chance * p) for target, p in outcomes]

    table, states = np.array(entries), len(cars)
    places = table[:, 0].astype(int), table[:, 1].astype(int) % (states + 1)
    rows = sparse.coo_array((table[:, 2], places), (9 * states, states + 1))
    env = from_arrays(rows, 1.0, (np.arange(states) < len(restart)) / len(restart))
    symbols = jnp.asarray(cells.view(np.uint32), jnp.uint8)
    return env._with_map(track=Track(symbols, jnp.asarray(np.array(cars), jnp.int32)))


@functools.cache
def crossed_cells(down: int, right: int) -> list[tuple[int, int]]:
    """The cells whose interior the segment from (0, 0) to (down, right) enters, in order."""
    rows, columns, i, j = abs(down), abs(right), 0, 0
    path = []
    while (i, j) != (rows, columns):
        # Compare the times of the next two edges, (i + ½) / rows and (j + ½) / columns. Where they
        # are equal the segment goes through a corner, and touches neither cell beside it.
        lead = (2 * i + 1) * columns - (2 * j + 1) * rows
        i, j = i + (lead <= 0), j + (lead >= 0)
        path.append((i if down > 0 else -i, j if right > 0 else -j))
    return path
