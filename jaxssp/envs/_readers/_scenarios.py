"""Moving AI's scenarios (Sturtevant 2012): a start and a goal on each line, for one map."""

import os
import re

import numpy as np

from jaxssp._core._archive import user_path
from jaxssp.envs._readers._maps import read_lines

_COLUMNS = "bucket, map, width, height, start x, start y, goal x, goal y and length"
_LINE = re.compile(r"\s*[0-9]+\s+\S.*?" + r"\s+([0-9]{1,9})" * 6 + r"\s+[0-9][0-9.eE+-]*\s*")


def read(source: str | os.PathLike[str], cells: np.ndarray) -> np.ndarray:
    """[n, 2] The start and the goal of each trip, as states of the map `cells`.

    A trip that starts at its goal is left out.
    """
    path = user_path(source)
    try:
        return _trips(read_lines(path), cells)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _trips(lines: list[str], cells: np.ndarray) -> np.ndarray:
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line.strip()]
    if filled and re.fullmatch(r"(?i)\s*version\s+1(\.0)?\s*", filled[0][1]):
        del filled[0]
    trips = [_trip(number, line, cells) for number, line in filled]
    trips = [(start, goal) for start, goal in trips if start != goal]
    if not trips:
        raise ValueError("it has no trip from one cell to another")
    return np.array(trips)


def _trip(number: int, line: str, cells: np.ndarray) -> tuple[int, int]:
    if (match := _LINE.fullmatch(" ".join(line.split())[:1000])) is None:
        raise ValueError(f"line {number} must give {_COLUMNS}, not {line[:60]!r}")
    width, height, *corners = map(int, match.groups())
    if (height, width) != cells.shape:
        raise ValueError(
            f"line {number} is for a map of width {width} and height {height}, and this one has "
            f"{cells.shape[1]} and {cells.shape[0]}"
        )

    def state_at(name: str, x: int, y: int) -> int:
        if x >= width or y >= height or cells[y, x] < 0:
            raise ValueError(f"line {number}: the {name} ({x}, {y}) is blocked or off the map")
        return int(cells[y, x])

    return state_at("start", *corners[:2]), state_at("goal", *corners[2:])
