"""Lines, labels and legends that stay legible in one column of a paper, and in grey."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from jaxssp.plot._canvas import literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DASHES = "-", "--", "-.", ":"
_MARKERS = "osD^vPX"
_NARROW = 4.5  # Inches.
_LONGEST_LABEL = 45  # Letters on one line beside wide axes.
_MARGIN = 0.85  # Inches beside the axes, for the ticks and the label.
_POINTS_A_LETTER = 0.6  # As a share of the font's size.


def line_style(ax: Axes) -> dict[str, Any]:
    """The style of the next line. Four dashes and seven markers make 28 different ones."""
    number = len(ax.get_legend_handles_labels()[0])
    return {
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markersize": 3 if _is_narrow(ax) else 5,
        "linewidth": 1.1 if _is_narrow(ax) else 1.5,
    }


def _width_in_inches(ax: Axes) -> float:
    """Return the inches of the figure's width that `ax` gets, by the grid columns that it spans.

    Those columns include the room for labels. Outside a grid, it is the width of the axes' own box.
    """
    place = ax.get_subplotspec()
    share = len(place.colspan) / place.get_gridspec().ncols if place else ax.get_position().width
    return share * ax.figure.bbox.width / ax.figure.dpi


def _is_narrow(ax: Axes) -> bool:
    return _width_in_inches(ax) < _NARROW


def _letters_per_line(ax: Axes, size: float) -> int:
    return max(int((_width_in_inches(ax) - _MARGIN) * 72 / (size * _POINTS_A_LETTER)), 12)


def set_title(ax: Axes, title: str) -> None:
    size = 8 if _is_narrow(ax) else 12
    ax.set_title(textwrap.fill(title, _letters_per_line(ax, size)), parse_math=False, size=size)


def fit_lettering(ax: Axes, colorbar: Axes | None = None) -> None:
    """Give narrow axes smaller ticks and labels, and likewise their colour bar."""
    if not _is_narrow(ax):
        return
    for each in filter(None, (ax, colorbar)):
        each.tick_params(which="both", labelsize=7)
        for axis in each.xaxis, each.yaxis:
            axis.label.set_fontsize(8)
            axis.get_offset_text().set_fontsize(7)


def finish(
    ax: Axes, quantity: str, note: str, texts: Sequence[str] | None, title: str | None
) -> None:
    """Label the y axis, and put a legend below the axes.

    `texts` are the legend's entries for the lines drawn last. If `texts` is None, no legend is
    drawn and `title` goes in the y label.
    """
    narrow = _is_narrow(ax)
    figure = cast(Any, ax.figure.figure)
    short = f"{quantity.removeprefix('final ')}\n({note.removeprefix('mean, ')})"
    gap = " " if len(quantity + note) < _LONGEST_LABEL else "\n"
    ax.set_ylabel(short if narrow else f"{quantity}{gap}({note})")
    ax.grid(alpha=0.3)
    fit_lettering(ax)
    if figure.get_layout_engine() is None and len(figure.axes) == 1:
        figure.set_layout_engine("constrained")
    if texts is None:
        if title:
            ax.set_ylabel(f"{ax.get_ylabel()}\n{title}")
        return

    if title is None and (former := ax.get_legend()):  # Keep the key to earlier lines' marks.
        title = former.get_title().get_text()
    size = 7 if narrow else 9
    handles, labels = ax.get_legend_handles_labels()
    room = _letters_per_line(ax, size)  # Each entry's line sample takes some of this room.
    earlier = labels[: len(labels) - len(texts)]
    wrapped = [textwrap.fill(text, room - 4) for text in texts]
    widest = max(map(len, itertools.chain(earlier, *(text.split("\n") for text in wrapped))))
    options: dict[str, Any] = {"fontsize": size, "title": title, "title_fontsize": size}
    if figure.get_layout_engine() is not None:
        from matplotlib.transforms import ScaledTranslation

        below = ScaledTranslation(0, -(0.42 if narrow else 0.52), figure.dpi_scale_trans)
        options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "frameon": False}
        options |= {"bbox_transform": ax.transAxes + below, "borderaxespad": 0, "borderpad": 0.2}
        options |= {"ncols": max(room // (widest + 7), 1), "labelspacing": 0.25, "columnspacing": 1}
    ax.legend(handles, [*earlier, *map(literal, wrapped)], handlelength=2.8, **options)
