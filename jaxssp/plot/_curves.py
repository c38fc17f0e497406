"""Pictures of regret."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxssp._core._statistics import Estimate, estimate
from jaxssp._rollout._result import CURVES, Result, curve_name
from jaxssp.plot._canvas import axes, literal
from jaxssp.plot._layout import finish, line_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    Failed seeds are left out, and the legend says how many.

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
    means = [estimate(result.completed(curve), level) for result in results.values()]
    texts, title = legend_of(results, legend)

    ax = axes(ax)
    for label, result, mean in zip(texts or results, results.values(), means, strict=True):
        draw_band(ax, np.atleast_2d(result.episodes)[0], mean, label, loglog)
    if loglog:
        ax.set_xscale("log")
        ax.set_yscale("log", nonpositive="mask")
        ax.tick_params("x", which="minor", labelbottom=False)
    ax.set_xlabel("episodes")
    finish(ax, CURVES[curve], f"mean, {level:.0%} band", texts, title)
    return ax


def by_label(results: Result | Mapping[str, Result]) -> Mapping[str, Result]:
    if isinstance(results, Result):
        return {str(results.settings.get("agent")): results}
    if not results:
        raise ValueError("there are no results to plot")
    return results


def draw_band(ax: Axes, places: np.ndarray, mean: Estimate, label: str, logx: bool = False) -> Any:
    """Draw a mean with its band, and return its colour."""
    style = line_style(ax)
    marks = (np.geomspace if logx else np.linspace)(places[0], places[-1], 6).round()
    style["markevery"] = np.unique(np.searchsorted(places, marks).clip(0, len(places) - 1)).tolist()
    (line,) = ax.plot(places, mean.mean, label=literal(label), **style)
    ax.fill_between(places, mean.low, mean.high, color=line.get_color(), alpha=0.25, lw=0)
    return line.get_color()


def legend_of(
    results: Mapping[str, Result], legend: Sequence[str] | bool
) -> tuple[list[str] | None, str | None]:
    """The legend's texts and its title, for a line through the complete seeds of each result."""
    failures = [np.count_nonzero(result.status) for result in results.values()]
    complete = [np.size(r.status) - n for r, n in zip(results.values(), failures, strict=True)]
    counts = ["1 seed" if count == 1 else f"{count:,} seeds" for count in complete]
    return _legend(legend, list(results), counts, failures)


def _legend(
    legend: Sequence[str] | bool, labels: list[str], notes: list[str], failures: list[Any]
) -> tuple[list[str] | None, str | None]:
    """The legend's texts and its title. Failed seeds are mentioned whatever `legend` is."""
    if legend is True:
        texts = []
        for label, note, failed in zip(labels, notes, failures, strict=True):
            remarks = [note] if note else []
            if failed:
                remarks.append(f"{failed:,} failed and left out")
            texts.append(f"{label} ({'; '.join(remarks)})" if remarks else label)
        return texts, None
    title = f"{sum(failures):,} failed seeds left out" if any(failures) else None
    if legend is False:
        return None, title
    if isinstance(legend, str) or len(legend) != len(labels):
        raise ValueError(f"legend must list a text for each of the {len(labels)} lines")
    return list(legend), title


def final_regret(
    results: Mapping[str, Mapping[float, Result]],
    ax: Axes | None = None,
    *,
    level: float = 0.95,
    legend: Sequence[str] | bool = True,
    rank_by: str = "total",
) -> Axes:
    """Draw the final mean pseudo-regret, with its interval, against a swept number.

    Args:
        results: For each line's label, the result at each value of the number.
        ax: Where to draw; by default a new figure.
        level: The confidence of the intervals.
        legend: The text for each line, or False for none. By default, its label.
        rank_by: "total" is the sum over the run, and "final" the mean of an episode in its last
            quarter.
    """
    curve = _common_curve([result for line in results.values() for result in line.values()], None)
    failures = [sum(np.count_nonzero(r.status) for r in line.values()) for line in results.values()]
    texts, title = _legend(legend, list(results), [""] * len(results), failures)
    ax = axes(ax)
    for label, line in zip(texts or results, results.values(), strict=True):
        places = sorted(line)
        scores = [line[x]._score(rank_by, curve)[np.ravel(line[x].status) == 0] for x in places]
        means = [estimate(each, level) for each in scores]
        heights = [m.mean for m in means]
        margins = [m.high - m.mean for m in means]
        ax.errorbar(places, heights, margins, capsize=3, label=literal(label), **line_style(ax))
    places = [x for line in results.values() for x in line]
    if min(places) > 0 and max(places) >= 8 * min(places):
        ax.set_xscale("log")
        ax.tick_params("x", which="minor", labelbottom=False)  # They would run into each other.
        if len(ticks := sorted(set(places))) <= 6:
            ax.set_xticks(ticks, [f"{x:.3g}" for x in ticks])
    quantity = (
        f"final {CURVES[curve]}" if rank_by == "total" else f"{CURVES[curve]} of a late episode"
    )
    finish(ax, quantity, f"mean, {level:.0%} interval", texts, title)
    return ax


def _common_curve(results: Collection[Result], curve: str | None) -> str:
    if not results:
        raise ValueError("there are no results to plot")
    names = {curve_name(result, curve) for result in results}
    return names.pop() if len(names) == 1 else "cost"
