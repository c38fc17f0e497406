"""Axes to draw on. Matplotlib is imported only once one is needed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxssp._core._archive import replacing, user_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMN = 3.25, 2.4
"""Inches: one column of a paper."""


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if `ax` is None."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def save(ax: Axes, path: str | os.PathLike[str]) -> None:
    """Write the figure of `ax`, in the format of the path's ending, with its fonts embedded.

    A PDF gets TrueType fonts, as publishers ask, and not Type 3. An SVG holds its glyphs.
    """
    import matplotlib

    figure: Any = ax.figure
    fonts: Any = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "path"}
    with matplotlib.rc_context(fonts), replacing(user_path(path)) as file:
        figure.figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=150)


@contextlib.contextmanager
def saved_axes(*paths: Path, size: tuple[float, float] | None = None) -> Iterator[Axes]:
    """Yield new axes, and then save their figure to each path. No display is needed."""
    from matplotlib.figure import Figure

    yield (ax := Figure(size, layout="constrained").subplots())
    for path in paths:
        save(ax, path)


def literal(text: str) -> str:
    """Escape a user's text, so that $ starts no math and a legend does not hide a leading _."""
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")
