"""Pictures of regret."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxssp._core._statistics import estimate
from jaxssp._rollout._result import CURVES, Result, curve_name
from jaxssp.plot._canvas import axes, literal
from jaxssp.plot._layout import finish, line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PALE = 0.4
_KEY = "▼ a seed failed; pale: mean of the rest"
_NOTHING = "no seed reached the\nfirst recorded point"


def regret(
    results: Result | Mapping[str, Result],
    ax: Axes | None = None,
    *,
    curve: str | None = None,
    loglog: bool = False,
    level: float = 0.95,
    legend: Sequence[str] | bool = True,
) -> Axes:
    """Draw the mean over seeds, with a confidence band, against the number of episodes.

    A failed seed counts for as long as it ran. From the first point that one missed, the line is
    pale, since it is the mean of the others alone. A mark at the top shows each such point, and the
    legend says how many seeds failed.

    Args:
        results: One result, or several by label.
        ax: Where to draw; by default a new figure.
        curve: "pseudo_regret", "regret" or "cost"; by default the first that all results have.
        loglog: Use logarithmic axes, on which a power of K is a straight line.
        level: The confidence of the band.
        legend: The text for each line, or False for none. By default, its label and its seeds.
    """
    results = by_label(results)
    curve = _common_curve(results.values(), curve)
    curves = [result._by_seed(getattr(result, curve)) for result in results.values()]
    texts = legend_of(results, legend)

    ax = axes(ax)
    for text, result, values in zip(texts, results.values(), curves, strict=True):
        episodes = np.atleast_2d(result.episodes)[0]
        draw_seeds(ax, episodes, values, reached(result), text, level, logx=loglog)
    if loglog:
        ax.set_xscale("log")
        ax.set_yscale("log", nonpositive="mask")
        ax.tick_params("x", which="minor", labelbottom=False)
    ax.set_xlabel("episodes")
    finish_seeds(ax, CURVES[curve], f"mean, {level:.0%} band", results, texts, legend)
    return ax


def by_label(results: Result | Mapping[str, Result]) -> Mapping[str, Result]:
    if isinstance(results, Result):
        return {str(results.settings.get("agent")): results}
    if not results:
        raise ValueError("there are no results to plot")
    return results


def reached(result: Result) -> np.ndarray:
    """[seeds, points] bool: whether each seed reached each recorded point."""
    return ~np.isnan(result._by_seed(result.cost))


def draw_seeds(
    ax: Axes,
    places: np.ndarray,
    values: np.ndarray,
    is_there: np.ndarray,
    label: str,
    level: float,
    *,
    logx: bool = False,
) -> tuple[Any, np.ndarray]:
    """Draw the mean of `values` [seeds, places] with its band. Returns its colour and its heights.

    Each mean is over the seeds for which `is_there` holds, and is pale where any seed is missing.
    """
    counts, bounds = is_there.sum(axis=0), np.full((3, len(places)), np.nan)
    for count in np.unique(counts):  # Seeds only drop out, so equal counts mean the same seeds.
        alike = counts == count
        mean = estimate(values[is_there[:, alike.argmax()]][:, alike], level)
        bounds[:, alike] = mean.mean, mean.low, mean.high
    style, is_whole = line_style(ax), counts == len(values)

    def draw(shown: np.ndarray, marked: np.ndarray, alpha: float, **more: Any) -> None:
        marks = []
        if len(own := np.flatnonzero(marked)):
            first, last = places[own[0]], places[own[-1]]
            spaced = (np.geomspace if logx else np.linspace)(first, last, 6).round()
            marks = np.unique(np.searchsorted(places, spaced).clip(own[0], own[-1])).tolist()
        mean, low, high = np.where(shown, bounds, np.nan)
        (line,) = ax.plot(places, mean, markevery=marks, alpha=alpha, **style, **more)
        style["color"] = line.get_color()
        ax.fill_between(places, low, high, color=style["color"], alpha=alpha / 4, lw=0)

    draw(is_whole, is_whole, 1, label=literal(label))
    if not is_whole.all():
        is_part = ~is_whole & (counts > 0)
        draw(is_part | np.append(is_part[1:], False), is_part, _PALE, markerfacecolor="none")
        mark_top(ax, places[np.diff(counts, prepend=len(values)) < 0], "v", style["color"])
        # Matplotlib would end the axis with the last mean, and hide how far the seeds fell short.
        ax.update_datalim(np.column_stack([places, places]), updatey=False)
    return style["color"], bounds[0]


def mark_top(ax: Axes, places: Any, marker: str, colour: Any) -> None:
    """Put markers at `places` along the top of the axes. Each line has its own row of them."""
    heights = np.full(len(places), _top_row(ax))
    ax.plot(places, heights, marker, color=colour, ms=3, transform=ax.get_xaxis_transform())


def _top_row(ax: Axes) -> float:
    return 0.97 - 0.04 * ((len(ax.get_legend_handles_labels()[0]) - 1) % 10)


def legend_of(results: Mapping[str, Result], legend: Sequence[str] | bool) -> list[str]:
    """Return the legend's text for each result."""
    sizes = [np.size(result.status) for result in results.values()]
    notes = ["1 seed" if size == 1 else f"{size:,} seeds" for size in sizes]
    return _legend(legend, {label: [result] for label, result in results.items()}, notes)


def _legend(
    legend: Sequence[str] | bool, lines: Mapping[str, Collection[Result]], notes: list[str]
) -> list[str]:
    """Return each line's legend text. A count of failed seeds is added to a caller's texts too."""
    labels: Sequence[str] = list(lines)
    if not isinstance(legend, bool):
        if isinstance(legend, str) or len(legend) != len(lines):
            raise ValueError(f"legend must list a text for each of the {len(lines)} lines")
        labels = legend
    texts = []
    for label, line, note in zip(labels, lines.values(), notes, strict=True):
        remark = _failures(line) or (note if legend is True else "")
        texts.append(f"{label} ({remark})" if remark else label)
    return texts


def _failures(results: Collection[Result]) -> str:
    """Return text such as "1 of 4 seeds failed", or "" if none did."""
    failed = sum(np.count_nonzero(result.status) for result in results)
    seeds = sum(np.size(result.status) for result in results)
    return f"{failed:,} of {seeds:,} seeds failed" if failed else ""


def finish_seeds(
    ax: Axes,
    quantity: str,
    note: str,
    results: Mapping[str, Result],
    texts: list[str],
    legend: Sequence[str] | bool,
) -> None:
    """Label the axes of `draw_seeds`, with a key to its marks if any seed fell short."""
    there = [reached(result) for result in results.values()]
    if not any(each.any() for each in there) and np.isinf(ax.dataLim.y1):
        ax.text(0.5, 0.5, _NOTHING, ha="center", va="center", size=8, transform=ax.transAxes)
        ax.set_ylim(1, 10, auto=None)  # A logarithmic axis needs a range.
    if legend is False:
        finish(ax, quantity, note, None, _failures(results.values()))
    else:
        finish(ax, quantity, note, texts, None if all(each.all() for each in there) else _KEY)


def final_regret(
    results: Mapping[str, Mapping[float, Result]],
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    legend: Sequence[str] | bool = True,
    rank_by: str = "total",
) -> Axes:
    """Draw the final mean pseudo-regret, with its interval, against a swept number.

    A result with failed seeds stands apart from its line: it has a hollow marker at the mean of the
    other seeds, or a mark at the top if there are none, and the count of failures beside that.

    Args:
        results: For each line's label, the result at each value of the number.
        ax: Where to draw; by default a new figure.
        level: The confidence of the intervals.
        legend: The text for each line, or False for none. By default, its label.
        rank_by: "total" is the sum over the run, and "final" the mean of an episode in its last
            quarter.
    """
    every = [result for line in results.values() for result in line.values()]
    curve = _common_curve(every, None)
    lines = {label: line.values() for label, line in results.items()}
    texts = _legend(legend, lines, [""] * len(lines))
    ax = axes(ax)
    for text, line in zip(texts, results.values(), strict=True):
        scores = {x: line[x]._score(rank_by, curve) for x in sorted(line)}
        means = [estimate(each, level) for each in scores.values()]  # NaN if a seed failed.
        heights, margins = [m.mean for m in means], [m.high - m.mean for m in means]
        style: dict[str, Any] = line_style(ax) | {"capsize": 3}
        bars = ax.errorbar(list(scores), heights, margins, label=literal(text), **style)
        for x, each in scores.items():
            if np.isnan(each).any():
                _draw_failed(ax, x, each, level, style | {"color": bars.lines[0].get_color()})
    places = [x for line in results.values() for x in line]
    if min(places) > 0 and max(places) >= 8 * min(places):
        ax.set_xscale("log")
        ax.tick_params("x", which="minor", labelbottom=False)  # They would run into each other.
        if len(ticks := sorted(set(places))) <= 6:
            ax.set_xticks(ticks, [f"{x:.3g}" for x in ticks])
    quantity = (
        f"final {CURVES[curve]}" if rank_by == "total" else f"{CURVES[curve]} of a late episode"
    )
    note, failures = f"mean, {level:.0%} interval", _failures(every)
    if legend is False:
        finish(ax, quantity, note, None, failures)
    else:
        finish(ax, quantity, note, texts, "hollow: without the failed seeds" if failures else None)
    return ax


def _draw_failed(ax: Axes, x: float, scores: np.ndarray, level: float, style: Any) -> None:
    """Draw the mean of the `scores` [seeds] that are not NaN, and say how many are."""
    rest = estimate(scores[~np.isnan(scores)], level)
    if rest.count:
        margin = rest.high - rest.mean
        ax.errorbar([x], [rest.mean], [margin], alpha=_PALE, markerfacecolor="none", **style)
    else:
        mark_top(ax, [x], "v", style["color"])
    ax.annotate(
        f"{len(scores) - rest.count:,} failed",
        (x, float(rest.mean) if rest.count else _top_row(ax)),
        (0, -4),
        "data" if rest.count else ax.get_xaxis_transform(),
        "offset points",
        ha="center",
        va="top",
        size=7,
        color=style["color"],
    )


def _common_curve(results: Collection[Result], curve: str | None) -> str:
    if not results:
        raise ValueError("there are no results to plot")
    names = {curve_name(result, curve) for result in results}
    return names.pop() if len(names) == 1 else "cost"
