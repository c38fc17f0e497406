"""Text maps, as people save and type them.

A space is floor, but it is also what editors trim and typists add. Where that leaves the map in
doubt it is refused, and writing the floor as `.` settles it.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxssp._core._archive import open_text
from jaxssp._exact._names import Names

MAX_CELLS = 2**18
MAX_BYTES = 2**23
_USE_DOTS = "write floor as '.', and make all rows equally long"


class Grid(NamedTuple):
    """The moves between the cells of a map, before any cell is made a goal."""

    numbers: np.ndarray  # [rows, columns] The state in each cell; −1 is a wall.
    rows: sparse.coo_array  # [S·A, S]
    costs: np.ndarray  # [S, A]
    starts: np.ndarray  # [S] bool: the map marks it as a start.
    goals: np.ndarray  # [S] bool: likewise. They come last.
    names: Names | None = None


def lines_of(text: str) -> list[str]:
    """Lines without a byte-order mark or line endings."""
    if not isinstance(text, str):
        raise TypeError(f"a map must be text, not {type(text).__name__}")
    lines = text.removeprefix("\ufeff").split("\n")
    return [part for line in lines for part in line.rstrip("\r").split("\r")]


def read_lines(path: Path) -> list[str]:
    with open_text(path, MAX_BYTES) as file:
        return lines_of(file.read())


def sized_rows(
    lines: list[str], width: int, height: int, limit: int, first_line: int, *, is_trimmed: bool
) -> list[str]:
    """The rows of a map whose header gives its size. With `is_trimmed`, short rows are padded."""
    if not 0 < width * height <= limit:
        raise ValueError(
            f"the sizes before line {first_line} make {height:,} × {width:,} cells; "
            f"the limit is {limit:,}"
        )
    rows = [(number, line.rstrip()) for number, line in enumerate(lines, start=first_line)]
    filled = [row for row in rows if row[1]]
    if len(filled) < height and is_trimmed:  # Some rows are all floor, so blank lines count.
        end = len(lines) - (lines[-1:] == [""])
        last = filled[-1][0] - first_line + 1 if filled else 0
        filled = rows[: min(max(last, height), end)]
    if len(filled) != height:
        raise ValueError(f"the map from line {first_line} has {len(filled):,} rows, not {height:,}")
    is_trimmed &= not any(line.strip() and line.endswith(" ") for line in lines)
    for number, row in filled:
        row = row.ljust(min(len(lines[number - first_line]), width))
        if len(row) > width or (len(row) < width and (not is_trimmed or "." in row)):
            raise ValueError(f"line {number} has {len(row):,} cells, not {width:,}")
    return [row.ljust(width) for _, row in filled]


def as_cells(
    rows: list[str], symbols: Collection[str] | None, limit: int, first_line: int
) -> np.ndarray:
    """[rows, columns] characters, padded with spaces. `symbols=None` allows any that prints."""
    width = max(map(len, rows), default=0)
    if len(rows) * width > limit:
        raise ValueError(f"the map has {len(rows):,} × {width:,} cells; the limit is {limit:,}")
    text = "".join(row.ljust(width) for row in rows)
    unknown = {c for c in set(text) if not (c.isprintable() if symbols is None else c in symbols)}
    if unknown:
        row, column = divmod(min(map(text.index, unknown)), width)
        allowed = ", ".join(map(repr, symbols)) if symbols else "any character that prints"
        lake = "; read FrozenLake with envs.from_gymnasium" if set(text) <= set("SFHG") else ""
        raise ValueError(
            f"line {first_line + row}: row {row + 1}, column {column + 1} of the map is "
            f"{rows[row][column]!r}; it may hold {allowed}{lake}"
        )
    return np.array(list(text), "U1").reshape(len(rows), width)


def require_symbols(cells: np.ndarray, required: dict[str, str]) -> None:
    for symbol, meaning in required.items():
        if symbol not in cells:
            raise ValueError(f"the map has no {meaning} ({symbol!r})")


def cells_of(
    lines: list[str], symbols: Collection[str] | None, wall: str, limit: int, first_line: int = 1
) -> np.ndarray:
    """[rows, columns] characters of a map that does not state its size.

    Blank lines around it, indentation and trailing spaces are dropped, unless they may be floor.
    """
    used = [number for number, line in enumerate(lines) if line.strip()]
    if not used:
        raise ValueError("the map is empty")
    top, bottom = used[0], used[-1] + 1
    indent = min(len(lines[n]) - len(lines[n].lstrip(" \t")) for n in used)
    raw = [line[indent:] for line in lines[top:bottom]]
    rows = [line.rstrip() for line in raw]
    cells = as_cells(rows, symbols, limit, first_line + top)
    width, is_wall, is_space = cells.shape[1], cells == wall, cells == " "

    def refuse(row: int, fault: str) -> None:
        raise ValueError(f"line {first_line + top + row}: row {row + 1} of the map {fault}")

    has_dots, inner_spaces = "." in cells, [" " in row for row in rows]
    lengths = np.array([min(len(line), width) for line in raw])
    if re.match(r"#+ +\S|\d+[ x]+\d+$", rows[0]) and (
        (has_dots and not any(inner_spaces[1:])) or re.fullmatch(r"#+ +\d+[ x]+\d+", rows[0])
    ):
        refuse(0, "looks like a title: remove it, or write its floor as '.'")
    for row, line in enumerate(rows):
        if not line and lengths[row] < width:
            refuse(row, "is blank: remove it, or write its floor as '.'")
    values, counts = np.unique(lengths, return_counts=True)
    odd = np.flatnonzero(lengths != values[::-1][counts[::-1].argmax()])
    is_walled = not rows[0].strip(wall)
    if odd.size and (has_dots or not any(inner_spaces) or (is_walled and odd.size == 1)):
        refuse(odd[0], f"has {lengths[odd[0]]} cells, unlike the others: {_USE_DOTS}")
    filled = ~is_space.all(axis=0)
    is_spaced = not (filled[1:] & filled[:-1]).any() and not is_space[:, filled].any()
    if width > 2 and is_spaced and (has_dots or len(rows) > 1):
        refuse(0, "may have spaces between its cells: remove them, or write floor as '.'")

    if not has_dots:  # A margin of spaces would be a way around, unless a wall lies beside it.
        is_quoted = not lines[0] and indent % 4 == 0  # As in indented Python.
        if indent and not (is_wall[:, 0].all() or is_quoted or "\t" in lines[top][:indent]):
            refuse(0, f"begins with a space, as all do, which may be floor: {_USE_DOTS}")
        if (
            len({len(line) for line in raw}) == 1
            and len(raw[0]) > width
            and not is_wall[:, -1].all()
        ):
            refuse(0, f"ends with a space, as all do, which may be floor: {_USE_DOTS}")
        for edge, beside in (top - 1, 0), (bottom, -1):
            is_full = 0 <= edge < len(lines) and len(lines[edge]) == indent + width
            if is_full and not is_wall[beside].all():
                refuse(beside % len(rows), f"lies beside a row of spaces: {_USE_DOTS}")
    return cells
