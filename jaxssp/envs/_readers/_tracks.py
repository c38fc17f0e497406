"""Racetrack files: ZMDP's `.racetrack` and Barto's `.track`."""

import re
from pathlib import Path

import numpy as np

from jaxssp._core._arguments import choice, real
from jaxssp.envs._families._racetrack import MAX_CELLS, from_cells
from jaxssp.envs._finite import FiniteEnv
from jaxssp.envs._readers._maps import as_cells, cells_of, read_lines, require_symbols, sized_rows

_HEADER = ("discount", "errorProbability", "useErrorIsWind", "useMaxCost", "maxCost")
_MDP_LIB_CELLS = {"o": "error-prone cells", "P": "potholes"}


def read_zmdp(path: Path, *, error_probability: float | None = None) -> FiniteEnv:
    """Read a `.racetrack` file: lines of `name value`, a line of dashes, and then the map."""
    lines = read_lines(path)
    divider = next((n for n, line in enumerate(lines) if line.lstrip().startswith("-")), None)
    if divider is None:
        raise ValueError("no line of --- separates the header from the map")
    header: dict[str, float] = {}
    for number, line in enumerate(lines[:divider], start=1):
        if not (words := line.partition("#")[0].split()):
            continue
        name = choice(f"header name on line {number}:", words[0], _HEADER)
        try:
            (value,) = map(float, words[1:])
        except ValueError:
            raise ValueError(f"line {number} must read '{name} NUMBER', not {line!r}") from None
        if header.setdefault(name, value) != value:
            raise ValueError(f"line {number} gives {name} a second value")
    for name, modelled in ("discount", 1), ("useErrorIsWind", 0):
        if header.get(name, modelled) != modelled:
            raise ValueError(f"{name} {header[name]:g} is not modelled; it must be {modelled}")
    if error_probability is None:
        if "errorProbability" not in header:
            raise ValueError(f"the header gives no errorProbability before line {divider + 1}")
        error_probability = real("errorProbability", header["errorProbability"], 0, 1)
    cells = cells_of(lines[divider + 1 :], None, "@", MAX_CELLS, first_line=divider + 2)
    return from_cells(cells, error_probability)


def read_barto(path: Path, *, error_probability: float = 0.1) -> FiniteEnv:
    """Read a `.track` file: the width, the height, and then the map."""
    lines, sizes, used = read_lines(path), list[int](), 0
    while len(sizes) < 2 and used < len(lines):
        line, used = lines[used].strip(), used + 1
        if line and not re.fullmatch(r"[0-9]{1,9}", line):
            raise ValueError(
                f"line {used} must be the {('width', 'height')[len(sizes)]}, not {line[:40]!r}"
            )
        sizes += [int(line)] if line else []
    if len(sizes) < 2:
        raise ValueError(f"the file ends on line {used}, before its width and height")
    _refuse_mdp_lib_cells(lines[used:], used + 1)
    rows = sized_rows(lines[used:], sizes[0], sizes[1], MAX_CELLS, used + 1, is_trimmed=True)
    cells = as_cells(rows, "XSG. ", MAX_CELLS, used + 1)
    require_symbols(cells, {"S": "start", "G": "finish"})
    ours = np.select([cells == symbol for symbol in "XSG"], list("@sf"), " ")
    return from_cells(ours, error_probability)


def _refuse_mdp_lib_cells(rows: list[str], first_line: int) -> None:
    for number, row in enumerate(rows, start=first_line):
        special = [symbol for symbol in row if symbol in _MDP_LIB_CELLS]
        if special and set(row.rstrip()) <= {*"XSG. ", *_MDP_LIB_CELLS}:
            raise ValueError(
                f"line {number}: mdp-lib's {_MDP_LIB_CELLS[special[0]]} ({special[0]!r}) are not "
                "supported, as all of a track has one error_probability and one cost: write them "
                "as '.' to make them plain track"
            )
